"""What takes the place of some built-in functions during a capture. Each does what they do."""

import builtins
import inspect
from collections.abc import Callable
from typing import Any

import torch


def _noting(function: Callable[..., Any]) -> Callable[..., Any]:
    """A profile does not show the arguments of a native function, but it does those of this."""

    def by_name(owner: object, name: str, *rest: object) -> Any:
        return function(owner, name, *rest)

    return by_name


def _whole(function: Callable[..., Any], of_frame: Callable[[Any], Any]) -> Callable[..., Any]:
    def as_a_whole(*owners: object) -> Any:
        if owners:
            return function(*owners)
        own: Any = inspect.currentframe()
        return of_frame(own.f_back.f_locals)

    return as_a_whole


def _length(value: Any, /, original: Callable[[Any], int] = len) -> Any:
    """The real one would turn a symbolic size into an int."""
    return value.__len__() if issubclass(type(value), torch.Tensor) else original(value)


STAND_INS = {name: _noting(vars(builtins)[name]) for name in ("getattr", "hasattr", "setattr")}
STAND_INS |= {"delattr": _noting(delattr), "vars": _whole(vars, dict), "dir": _whole(dir, sorted)}
STAND_INS["len"] = _length
ORIGINALS = {name: vars(builtins)[name] for name in STAND_INS}
