"""What happens when something cannot be compiled: a notice, or an error if fallback is off."""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from firesteel._statistics import totals

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?: {4}(.*))?')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep

_noticed: set[str] = set()


@dataclass(frozen=True)
class Origin:
    """The user's line that an operation comes from."""

    path: str = ""
    line: int = 0
    code: str = ""

    @staticmethod
    def of(stack_trace: str | None) -> "Origin":
        frames = _FRAME.findall(stack_trace or "")
        users = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
        if not users:
            return Origin()
        path, line, code = users[-1]
        return Origin(path, int(line), code.strip())

    @property
    def brief(self) -> str:
        return f"{os.path.basename(self.path)}:{self.line}" if self.path else ""

    def __str__(self) -> str:
        if not self.path:
            return ""
        return f'\n  File "{self.path}", line {self.line}\n    {self.code}'.rstrip()


@dataclass(frozen=True)
class Fallback:
    subject: str
    """An operator's name, or a word for what else is not compiled."""
    reason: str
    origin: Origin


OVERLAP = Fallback(
    "overlapping arguments", "an argument that is written shares memory with another", Origin()
)


class NotCompilableError(Exception):
    """The whole graph has to run in PyTorch."""

    def __init__(self, fallback: Fallback) -> None:
        super().__init__(fallback.reason)
        self.fallback = fallback


class Detour:
    """Runs the graph in PyTorch, for a call that compiled code would get wrong."""

    def __init__(self, eager: Callable[..., Any], why: Fallback) -> None:
        self._eager = eager
        self._why: Fallback | None = why

    def __call__(self, *args: Any) -> Any:
        why, self._why = self._why, None
        if why is not None:
            announce(why)
        return self._eager(*args)


def summary(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0]
    return f"tracing it raised {type(error).__name__}: {line}"


def accept(fallbacks: list[Fallback], allowed: bool) -> None:
    """Announces the fallbacks, or raises an error that names each of them."""
    if allowed:
        for fallback in fallbacks:
            announce(fallback)
    elif fallbacks:
        firsts = {fallback.subject: fallback for fallback in reversed(fallbacks)}
        causes = "\n".join(f"{f.subject}: {f.reason}{f.origin}" for f in reversed(firsts.values()))
        raise NotImplementedError(
            f"Firesteel cannot compile {causes}\n"
            'To run such parts in PyTorch, leave out options={"fallback": False}.'
        )


def announce(fallback: Fallback) -> None:
    totals.fallbacks[fallback.subject] += 1
    if fallback.subject not in _noticed:
        _noticed.add(fallback.subject)
        origin = fallback.origin
        warnings.warn_explicit(
            f"Firesteel falls back to PyTorch for {fallback.subject}: {fallback.reason}",
            UserWarning,
            origin.path or "firesteel",
            origin.line,
            module="firesteel",
        )


def forget_notices() -> None:
    _noticed.clear()
