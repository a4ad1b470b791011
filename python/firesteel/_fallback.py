"""What happens when something cannot be compiled: a notice, or an error if fallback is off."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from firesteel._statistics import totals

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?: {4}(.*))?')
_SUBSCRIPT = re.compile(r"""\[(?:(['"])(.+?)\1|(\d+))\]""")
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep

_noticed: set[str] = set()
_collections: list[list["Fallback"]] = []


@dataclass(frozen=True)
class Origin:
    """The user's line that an operation comes from."""

    path: str = ""
    line: int = 0
    code: str = ""
    module: str = ""
    """The path of the innermost module, such as "encoder.0.attention"."""

    @staticmethod
    def of(stack_trace: str | None) -> "Origin":
        frames = _FRAME.findall(stack_trace or "")
        return Origin.innermost([Origin(path, int(at), code.strip()) for path, at, code in frames])

    @staticmethod
    def innermost(frames: "list[Origin]") -> "Origin":
        """The last that is not PyTorch's own, if any is."""
        users = [frame for frame in frames if not frame.path.startswith(_TORCH_FOLDER)]
        return (users or frames or [Origin()])[-1]

    @property
    def brief(self) -> str:
        line = f"{os.path.basename(self.path)}:{self.line}" if self.path else ""
        return f"{line} in {self.module}" if line and self.module else line or self.module

    def __str__(self) -> str:
        if not self.path:
            return ""
        return f'\n  File "{self.path}", line {self.line}\n    {self.code}'.rstrip()


@functools.lru_cache(maxsize=1024)
def module_path(expression: str) -> str:
    """ "layers.0" for what Dynamo calls "L['self']._modules['layers'][0]"."""
    path = _SUBSCRIPT.sub(lambda found: f".{found[2] or found[3]}", expression)
    names = path.replace("._modules.", ".").split(".")
    # After the scope comes the variable that holds the outermost module.
    if names[0] in ("L", "G"):
        names = names[2:] if names[1] in ("self", "fn") else names[1:]
    return ".".join(names)


def describe_type(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def broken_promise(
    maker: str, result: torch.Tensor, dtype: torch.dtype, shape: tuple[int, ...]
) -> RuntimeError:
    return RuntimeError(
        f"{maker} returned {result.dtype} of shape {list(result.shape)}, but its fake "
        f"implementation promised {dtype} of shape {list(shape)}"
    )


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
    for collection in _collections:
        collection.append(fallback)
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


@contextmanager
def collecting() -> Iterator[list[Fallback]]:
    """Gives a list that gets each fallback which is announced within the block."""
    _collections.append([])
    try:
        yield _collections[-1]
    finally:
        _collections.pop()


def forget_notices() -> None:
    _noticed.clear()
