"""`firesteel-llm chat`: a conversation at the terminal, or a turn for each line of a pipe."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator

from firesteel.llm._engine import Engine, Sampling, TextStream
from firesteel.llm._tokenizer import PromptTooLong, check_text

# A model can be made to write these, and a terminal would obey them.
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Old turns are forgotten to keep this share of the context free for the reply.
_REPLY_SHARE = 1 / 4


class Conversation:
    def __init__(self, engine: Engine, system: str | None, sampling: Sampling) -> None:
        self._engine, self._sampling = engine, sampling
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self.turns: list[dict[str, str]] = []

    def answer(self, line: str) -> None:
        check_text(line, "the line")
        if not self._engine.has_chat_template:
            _show(self._engine.complete_stream(line, **self._sampling))
            return
        turns = self._recent([*self.turns, {"role": "user", "content": line}])
        stream = self._engine.chat_stream(self._opening + turns, **self._sampling)
        if len(turns) <= len(self.turns):
            _note("The context is full, so the oldest turns are forgotten.")
        self.turns = [*turns, {"role": "assistant", "content": _show(stream)}]

    def _recent(self, turns: list[dict[str, str]]) -> list[dict[str, str]]:
        room = self._engine.context_length * (1 - _REPLY_SHARE)
        while len(turns) > 1:
            with contextlib.suppress(PromptTooLong):
                if len(self._engine.encode_chat(self._opening + turns)) <= room:
                    break
            turns = turns[2:]
        return turns


def chat(engine: Engine, system: str | None, sampling: Sampling) -> None:
    if engine.kind == "embedding":
        raise ValueError(f"{engine.name} only gives embeddings")
    if not engine.has_chat_template:
        if system is not None:
            raise ValueError(f"{engine.name} has no chat template, so it takes no --system")
        _note(f"{engine.name} has no chat template, so it continues each line.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    conversation = Conversation(engine, system, sampling)
    for line in _lines():
        if line == "/exit":
            break
        if line == "/clear":
            conversation.turns = []
        elif line:
            try:
                conversation.answer(line)
            except ValueError as error:
                if not sys.stdin.isatty():
                    raise
                _note(f"Not sent: {error}")


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from map(str.strip, io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig"))
        return
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (It gives `input` editing and a history.)
    _note("Ctrl-C stops a reply, /clear forgets the conversation, and Ctrl-D or /exit ends it.")
    while True:
        try:
            yield input("> ").strip()
        except EOFError:
            print()
            return


def _show(stream: TextStream) -> str:
    """Prints the text as it comes, and returns it."""
    parts = []
    with stream:
        try:
            for text in stream:
                parts.append(text)
                shown = _CONTROL_CHARACTERS.sub("", text) if sys.stdout.isatty() else text
                print(shown, end="", flush=True)
        except KeyboardInterrupt:
            if not sys.stdin.isatty():
                raise
    print(flush=True)
    if stream.finish_reason == "length":
        _note("The reply reached its limit of tokens.")
    return "".join(parts)


def _note(words: str) -> None:
    print(words, file=sys.stderr, flush=True)
