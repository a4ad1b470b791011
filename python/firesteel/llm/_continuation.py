"""A request's tokens as text, up to the first stop string. The engine never waits for this."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from firesteel.llm._tokenizer import Detokenizer

if TYPE_CHECKING:
    from firesteel._core import llm


class StopStrings:
    """Passes text on, but holds back an end that may turn out to begin a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.found = False

    def add(self, text: str) -> str:
        text = self.held + text
        if places := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.found, self.held = True, ""
            return text[: min(places)]
        # What this passes over is never looked at again.
        clear = 0
        while clear < len(text) and not any(s.startswith(text[clear:]) for s in self._stops):
            clear += 1
        self.held = text[clear:]
        return text[:clear]


class Piece(NamedTuple):
    token: llm.Token | None
    """None in the last piece, which has only the text that was held back."""
    text: str
    """What can be shown now. It may belong to earlier tokens."""
    offset: int = 0
    """How many characters came before this token."""
    previous: int | None = None
    """For `Tokenizer.spell`."""
    is_stop_token: bool = False


class Continuation:
    def __init__(
        self, request: llm.Request, detokenizer: Detokenizer | None, stops: Sequence[str]
    ) -> None:
        self.request = request
        self.finish_reason: str | None = None
        self.token_count = 0
        self._detokenizer = detokenizer
        self._stops = StopStrings(stops)
        self._length = 0

    def pieces(self, update: llm.Update) -> Iterator[Piece]:
        """One for each token, and at the end one more, by which time `finish_reason` is set."""
        tokens, reason = update.tokens, update.finish_reason
        for token in tokens:
            self.token_count += 1
            yield self._piece(token, reason == "stop" and token is tokens[-1])
            if self._stops.found:
                # The engine may be a few tokens ahead. They are dropped, and not counted.
                self.request.cancel()
                reason = "stop"
                break
        if reason is None:
            return
        check_finish(reason, update.error)
        rest = ""
        if self._detokenizer and not self._stops.found:
            rest = self._stops.add(self._detokenizer.finish()) + self._stops.held
        self.finish_reason = "stop" if self._stops.found else reason
        yield Piece(None, rest)

    def _piece(self, token: llm.Token, is_stop_token: bool) -> Piece:
        if self._detokenizer is None:
            return Piece(token, "", is_stop_token=is_stop_token)
        offset, previous = self._length, self._detokenizer.previous
        text = "" if is_stop_token else self._detokenizer.add(token.id)
        self._length += len(text)
        return Piece(token, self._stops.add(text), offset, previous, is_stop_token)


def check_finish(reason: str | None, error: str) -> None:
    """A reply that was cut off must not pass for a whole one."""
    if reason == "error":
        raise RuntimeError(f"generation failed: {error}")
    if reason == "cancelled":
        raise RuntimeError("the engine was closed before the request had finished")
