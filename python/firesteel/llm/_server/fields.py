"""Reads a JSON object field by field, so that whatever is left over can be refused by name."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from firesteel.llm._server.errors import Refusal, shorten, to_json
from firesteel.llm._tokenizer import PromptTooLong, check_text


def _no_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON number")


def parse(body: bytes) -> Fields:
    try:
        value = json.loads(body, parse_constant=_no_constant)
    except RecursionError:
        raise Refusal("The body is nested too deeply.", code="invalid_json") from None
    except ValueError as error:
        raise Refusal(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(value, dict):
        raise Refusal("The body must be a JSON object.", code="invalid_json")
    return Fields(value, "")


def invalid(path: str, expected: str) -> Refusal:
    return Refusal(f"'{path}' must be {expected}.", path, "invalid_value")


@contextmanager
def blaming(path: str | None) -> Iterator[None]:
    """Turns what the model says of a bad value into a refusal."""
    try:
        yield
    except ValueError as error:
        code = "context_length_exceeded" if isinstance(error, PromptTooLong) else "invalid_value"
        subject = f"'{path}'" if path else "request"
        raise Refusal(f"Invalid {subject}: {error}.", path, code) from None


def as_text(value: Any, path: str) -> str:
    if not isinstance(value, str):
        raise invalid(path, "a string")
    with blaming(path):
        check_text(value, "it")
    return value


def as_integer(value: Any, path: str, least: int, most: int) -> int:
    # Some languages write every number as 16.0. To Python, true is an integer too.
    if type(value) not in (int, float) or not least <= value <= most or value != int(value):
        raise invalid(path, f"an integer from {least} to {most}")
    return int(value)


def as_number(value: Any, path: str, least: float, most: float) -> float:
    if type(value) not in (int, float) or not least <= value <= most:
        raise invalid(path, f"a number from {least:g} to {most:g}")
    return float(value)


def as_list(value: Any, path: str, least: int, most: int) -> list[Any]:
    if not isinstance(value, list) or not least <= len(value) <= most:
        raise invalid(path, f"a list of {least} to {most} items")
    return value


class Fields:
    """Null stands for a field that is absent, and each reader then gives None."""

    def __init__(self, value: Any, path: str) -> None:
        if not isinstance(value, dict):
            raise invalid(path, "an object")
        self._unread = {name: item for name, item in value.items() if item is not None}
        self._prefix = path and path + "."

    def path(self, name: str) -> str:
        return self._prefix + shorten(name)

    def names(self) -> list[str]:
        return list(self._unread)

    def take(self, name: str) -> Any:
        return self._unread.pop(name, None)

    def require(self, name: str) -> Any:
        if name not in self._unread:
            path = self.path(name)
            raise Refusal(f"'{path}' is required.", path, "missing_required_parameter")
        return self.take(name)

    def text(self, name: str) -> str | None:
        value = self.take(name)
        return None if value is None else as_text(value, self.path(name))

    def integer(self, name: str, least: int, most: int) -> int | None:
        value = self.take(name)
        return None if value is None else as_integer(value, self.path(name), least, most)

    def number(self, name: str, least: float, most: float) -> float | None:
        value = self.take(name)
        return None if value is None else as_number(value, self.path(name), least, most)

    def flag(self, name: str) -> bool:
        value = self.take(name)
        if not isinstance(value, bool | None):
            raise invalid(self.path(name), "true or false")
        return bool(value)

    def object(self, name: str) -> Fields:
        return Fields(self._unread.pop(name, {}), self.path(name))

    def only(self, name: str, supported: Sequence[Any]) -> Any:
        """For a field of which the server can honour just these values."""
        value = self.take(name)
        if value is not None and value not in supported:
            path, values = self.path(name), " or ".join(map(to_json, supported))
            raise Refusal(f"'{path}' is supported only as {values}.", path, "unsupported_value")
        return value

    def finish(self) -> None:
        for name in self._unread:
            path = self.path(name)
            raise Refusal(f"'{path}' is not supported.", path, "unsupported_parameter")
