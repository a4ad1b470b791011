"""The Python interface: tokens, text and chat, each whole or as a stream."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypedDict

from firesteel.llm._continuation import Continuation, Piece, check_finish
from firesteel.llm._model import Model
from firesteel.llm._tokenizer import Detokenizer, check_text

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray
    from typing_extensions import Self, Unpack

    from firesteel.llm._template import Message


class Sampling(TypedDict, total=False):
    """The keywords of each method that generates. docs/serving.md says what they mean."""

    max_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_tokens: Sequence[int] | None
    ignore_eos: bool | None


class _Stream:
    """Its request runs from the start, read or not. Closing or dropping the stream cancels it."""

    def __init__(self, continuation: Continuation) -> None:
        self._continuation = continuation
        self._unread: Iterator[Piece] = iter(())
        self._is_closed = False
        self.tokens: list[int] = []
        """Those that have been read so far."""

    @property
    def finish_reason(self) -> str | None:
        """At the end, "stop" for a stop token or string, or "length"."""
        return self._continuation.finish_reason

    def close(self) -> None:
        self._is_closed = True
        self._continuation.request.cancel()

    def __iter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _next_piece(self) -> Piece:
        while not self._is_closed:
            if piece := next(self._unread, None):
                if piece.token:
                    self.tokens.append(piece.token.id)
                return piece
            if self.finish_reason:
                break
            update = self._continuation.request.read()
            self._unread = self._continuation.pieces(update)
        raise StopIteration


class TokenStream(_Stream):
    """Iterates over the new tokens."""

    def __next__(self) -> int:
        while not (token := self._next_piece().token):
            pass
        return token.id


class TextStream(_Stream):
    """Iterates over the new text, in strings of whole characters that hold no stop string."""

    def __next__(self) -> str:
        while not (text := self._next_piece().text):
            pass
        return text


class Engine:
    """A folder that `firesteel-llm export` wrote, ready to generate.

    Any thread may call it. Requests that overlap are batched, and share their common prefixes.
    docs/llm.md describes the options.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        threads: int | None = None,
        context_length: int | None = None,
        cache_tokens: int | None = None,
        max_sequences: int | None = None,
        max_waiting: int | None = None,
        step_tokens: int | None = None,
        prefix_cache: bool = True,
        speculate: int | None = None,
        draft: str | os.PathLike[str] | None = None,
    ) -> None:
        options = {
            "threads": threads,
            "context_length": context_length,
            "cache_tokens": cache_tokens,
            "max_sequences": max_sequences,
            "max_waiting": max_waiting,
            "step_tokens": step_tokens,
            "prefix_cache": prefix_cache,
            "speculate": speculate,
            "draft": draft,
        }
        self._model = Model(folder, options)

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def kind(self) -> str:
        """Either "causal" or "embedding"."""
        return self._model.native.kind

    @property
    def context_length(self) -> int:
        """The most tokens of a prompt and its continuation together."""
        return self._model.context_length

    @property
    def has_chat_template(self) -> bool:
        return self._model.has_template

    def generate(self, tokens: Iterable[SupportsIndex], **sampling: Unpack[Sampling]) -> list[int]:
        """The new tokens, with the stop token if one ended them."""
        settings, stops = self._settings(sampling)
        if stops:
            with self.generate_stream(tokens, **sampling) as stream:
                return list(stream)
        request = self._model.submit(_integers(tokens), settings)
        try:
            update = request.read(to_end=True)
        finally:
            request.cancel()  # After Ctrl-C, the traceback would keep it running.
        check_finish(update.finish_reason, update.error)
        return [token.id for token in update.tokens]

    def generate_stream(
        self, tokens: Iterable[SupportsIndex], **sampling: Unpack[Sampling]
    ) -> TokenStream:
        settings, stops = self._settings(sampling)
        prompt = _integers(tokens)
        if stops:
            return TokenStream(self._model.continue_text(prompt, settings, stops, is_reply=False))
        return TokenStream(Continuation(self._model.submit(prompt, settings), None, ()))

    def complete(self, prompt: str, **sampling: Unpack[Sampling]) -> str:
        """The text that follows the prompt."""
        with self.complete_stream(prompt, **sampling) as stream:
            return "".join(stream)

    def complete_stream(self, prompt: str, **sampling: Unpack[Sampling]) -> TextStream:
        settings, stops = self._settings(sampling)
        check_text(prompt, "the prompt")
        tokens = self._model.encode_prompt(prompt)
        return TextStream(self._model.continue_text(tokens, settings, stops, is_reply=False))

    def chat(
        self,
        messages: Sequence[Message],
        *,
        template_options: Mapping[str, Any] | None = None,
        **sampling: Unpack[Sampling],
    ) -> str:
        """The assistant's reply to messages such as {"role": "user", "content": "Hello"}."""
        with self.chat_stream(messages, template_options=template_options, **sampling) as stream:
            return "".join(stream)

    def chat_stream(
        self,
        messages: Sequence[Message],
        *,
        template_options: Mapping[str, Any] | None = None,
        **sampling: Unpack[Sampling],
    ) -> TextStream:
        settings, stops = self._settings(sampling)
        tokens = self.encode_chat(messages, template_options=template_options)
        return TextStream(self._model.continue_text(tokens, settings, stops, is_reply=True))

    def embed(
        self, texts: str | Iterable[str], *, truncate: bool = False
    ) -> NDArray[numpy.float32]:
        """A row for each text, or a vector for one. Too long a text is refused, or cut short."""
        import numpy

        self._model.require("embedding")
        inputs = []
        for place, text in enumerate([texts] if isinstance(texts, str) else texts):
            check_text(text, f"text {place}")
            inputs.append(self._model.encode_for_embedding(text, truncate))
            self._model.check_fit(len(inputs[-1]), 0)
        native = self._model.native
        shape = (-1,) if isinstance(texts, str) else (-1, native.embedding_size)
        return numpy.array(native.embed(inputs), numpy.float32).reshape(shape)

    def encode(self, text: str) -> list[int]:
        """As transformers' tokenizer does, with any token that starts a text."""
        check_text(text, "the text")
        return self._model.tokenizer().encode(text)

    def encode_chat(
        self, messages: Sequence[Message], *, template_options: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The prompt that `chat` gives the model."""
        return self._model.encode_chat(messages, template_options or {})

    def decode(self, tokens: Iterable[SupportsIndex]) -> str:
        """Without the special tokens."""
        detokenizer = Detokenizer(self._model.tokenizer())
        return "".join(map(detokenizer.add, _integers(tokens))) + detokenizer.finish()

    def statistics(self) -> dict[str, int]:
        """The engine's gauges and counters, such as `running` and `cached_tokens`."""
        return self._model.native.statistics()

    def close(self) -> None:
        """Cancels all requests, and ends the engine's thread."""
        self._model.native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _settings(self, sampling: Sampling) -> tuple[dict[str, Any], list[str]]:
        self._model.require("causal")
        for name in sampling:
            if name not in Sampling.__annotations__:
                known = ", ".join(Sampling.__annotations__)
                raise TypeError(f"there is no option {name!r}; the options are {known}")
        settings: dict[str, Any] = {k: v for k, v in sampling.items() if v is not None}
        stop = settings.pop("stop", ())
        # Greedy, as in transformers, unless the caller or the model speaks of sampling.
        named = settings.keys() | self._model.sampling.keys()
        if named.isdisjoint(("temperature", "top_k", "top_p", "min_p", "seed")):
            settings["temperature"] = 0.0
        return settings, [stop] if isinstance(stop, str) else list(stop)


def _integers(tokens: Iterable[SupportsIndex]) -> list[int]:
    if isinstance(tokens, str):
        raise TypeError("tokens must be integers; `complete` takes text")
    try:
        integers = [operator.index(token) for token in tokens]
    except TypeError:
        raise TypeError("tokens must be one sequence of integers, not a batch of them") from None
    for token in integers:
        if not 0 <= token < 2**31:
            raise ValueError(f"{token} is not a token")
    return integers
