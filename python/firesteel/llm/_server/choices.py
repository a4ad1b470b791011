"""One choice of a reply, as each of OpenAI's two protocols writes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from firesteel.llm._continuation import Continuation, Piece
from firesteel.llm._server.requests import Generation, Prompt
from firesteel.llm._tokenizer import Detokenizer, Tokenizer

if TYPE_CHECKING:
    from firesteel._core import llm

# OpenAI's stand-in for minus infinity, which JSON lacks.
_LEAST_LOGPROB = -9999.0


def _finite(logprob: float) -> float:
    return max(logprob, _LEAST_LOGPROB)


class Choice:
    """Gathers text and log-probabilities until they are taken: for each chunk, or once."""

    def __init__(
        self,
        index: int,
        job: Generation,
        prompt: Prompt,
        continuation: Continuation,
        tokenizer: Tokenizer,
    ) -> None:
        self.index, self.continuation = index, continuation
        self.cached_tokens = 0
        self._job, self._prompt, self._tokenizer = job, prompt, tokenizer
        self._has_logprobs = "logprobs" in job.sampling
        self._texts: list[str] = []
        self._logprobs: list[Any] = []

    def read(self) -> Iterator[None]:
        """Gathers what the engine has ready, and pauses after each token."""
        update = self.continuation.request.read(0)
        self.cached_tokens = max(self.cached_tokens, update.cached_tokens)
        if update.tokens or update.finish_reason or update.prompt:
            yield from self._begin(update.prompt)
        for piece in self.continuation.pieces(update):
            if piece.text:
                self._texts.append(piece.text)
            if piece.token and self._has_logprobs:
                self._score(piece.token, piece)
            yield

    def chunks(self) -> list[dict[str, Any]]:
        """For a stream: what has been gathered, and then the end in a chunk of its own."""
        chunks = [self._take("delta", None)] if self._texts or self._logprobs else []
        if reason := self.continuation.finish_reason:
            chunks.append(self._take("delta", reason))
        return chunks

    def whole(self) -> dict[str, Any]:
        return self._take("message", self.continuation.finish_reason)

    def _take(self, form: str, finish_reason: str | None) -> dict[str, Any]:
        has_logprobs = self._logprobs or (self._has_logprobs and form == "message")
        taken = {
            "index": self.index,
            **self._write_text(form, "".join(self._texts)),
            "logprobs": self._write_logprobs() if has_logprobs else None,
            "finish_reason": finish_reason,
        }
        self._texts, self._logprobs = [], []
        return taken

    def _begin(self, scored_prompt: Sequence[llm.Token]) -> Iterator[None]:
        yield from ()

    def _score(self, token: llm.Token, piece: Piece) -> None:
        raise NotImplementedError

    def _write_text(self, form: str, text: str) -> dict[str, Any]:
        raise NotImplementedError

    def _write_logprobs(self) -> dict[str, Any]:
        raise NotImplementedError


class ChatChoice(Choice):
    def opening(self) -> dict[str, Any]:
        return self._take("delta", None) | {"delta": {"role": "assistant", "content": ""}}

    def _score(self, token: llm.Token, piece: Piece) -> None:
        if not piece.is_stop_token:
            others = [self._entry(*other, piece.previous) for other in token.top_logprobs]
            chosen = self._entry(token.id, token.logprob, piece.previous)
            self._logprobs.append(chosen | {"top_logprobs": others})

    def _entry(self, token: int, logprob: float, previous: int | None) -> dict[str, Any]:
        spelling = self._tokenizer.spell(token, previous)
        name = self._tokenizer.special.get(token) or spelling.decode(errors="backslashreplace")
        return {"token": name, "logprob": _finite(logprob), "bytes": list(spelling)}

    def _write_text(self, form: str, text: str) -> dict[str, Any]:
        if form == "delta":
            return {form: {"content": text} if text or self._logprobs else {}}
        return {form: {"role": "assistant", "content": text, "refusal": None}}

    def _write_logprobs(self) -> dict[str, Any]:
        return {"content": self._logprobs, "refusal": None}


class TextChoice(Choice):
    _prompt_length: int | None = None
    """In characters. Offsets count from the prompt's start, whether or not it is echoed."""

    def _begin(self, scored_prompt: Sequence[llm.Token]) -> Iterator[None]:
        if self._prompt_length is not None or not (self._job.echoes or self._has_logprobs):
            return
        text = self._prompt.text
        if text is None or self._job.sampling.get("prompt_logprobs"):
            parts: list[str] = []
            yield from self._spell_prompt(scored_prompt, parts)
            text = "".join(parts) if text is None else text
        self._prompt_length = len(text)
        if self._job.echoes:
            self._texts.append(text)

    def _spell_prompt(self, scored: Sequence[llm.Token], parts: list[str]) -> Iterator[None]:
        detokenizer, length, text = Detokenizer(self._tokenizer), 0, self._prompt.text
        for place, token in enumerate(self._prompt.tokens):
            if self._job.echoes and self._has_logprobs:
                if place == 0:  # Nothing predicts it.
                    self._logprobs.append((self._name(token, None), None, None, 0))
                else:
                    self._score_at(scored[place - 1], detokenizer.previous, length)
            special = self._tokenizer.special.get(token, "")
            # The tokenizer may have added one that the client did not write.
            is_written = text is None or text.startswith(special, length)
            parts.append(detokenizer.add(token) + (special if is_written else ""))
            length += len(parts[-1])
            yield
        parts.append(detokenizer.finish())

    def _score(self, token: llm.Token, piece: Piece) -> None:
        self._score_at(token, piece.previous, (self._prompt_length or 0) + piece.offset)

    def _score_at(self, token: llm.Token, previous: int | None, offset: int) -> None:
        others: dict[str, float] = {}
        for other, logprob in [*token.top_logprobs, (token.id, token.logprob)]:
            others.setdefault(self._name(other, previous), _finite(logprob))
        name = self._name(token.id, previous)
        self._logprobs.append((name, _finite(token.logprob), others, offset))

    def _name(self, token: int, previous: int | None) -> str:
        spelling = self._tokenizer.spell(token, previous)
        try:
            return self._tokenizer.special.get(token) or spelling.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)

    def _write_text(self, form: str, text: str) -> dict[str, Any]:
        return {"text": text}

    def _write_logprobs(self) -> dict[str, Any]:
        columns = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
        return {name: [row[i] for row in self._logprobs] for i, name in enumerate(columns)}
