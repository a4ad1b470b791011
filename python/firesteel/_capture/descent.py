"""Runs a call's own Python as it is, and hands each module that it calls to a compiled form."""

import contextlib
import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from torch.nn import Module

from firesteel import _torch
from firesteel._capture.surroundings import has_saved_tensor_hooks

PartFinder = Callable[[Module], Callable[..., Any]]

[_HOOK] = _torch.compiled_call_attributes


class _ThisThread(threading.local):
    part_for: PartFinder | None = None
    whole: object = None


_this_thread = _ThisThread()
_lock = threading.Lock()
_users = 0


class _Interceptor:
    """Stands where Module.compile() would put a module's compiled form. No module is changed."""

    def __get__(self, module: Module | None, _: object = None) -> Callable[..., Any] | None:
        part_for = _this_thread.part_for
        if part_for is None or module is None or module is _this_thread.whole:
            return None
        # A checkpoint repeats the call in the backward pass, where we are not at hand.
        if has_saved_tensor_hooks() or not _is_worth_compiling(module):
            return None
        return functools.partial(_call_part, part_for(module), module)


def _call_part(part: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
    return part(types.MethodType(_torch.call_module, module), args, kwargs)


def _is_worth_compiling(module: Module) -> bool:
    return any(vars(module).get(registry) for registry in _torch.MODULE_REGISTRIES)


def has_parts(target: Callable[..., Any], reaches_modules: bool) -> bool:
    owner = getattr(target, "__self__", target)
    if isinstance(owner, Module):
        return next(owner.children(), None) is not None
    return reaches_modules


@contextlib.contextmanager
def into_parts(whole: object, part_for: PartFinder) -> Iterator[None]:
    with _intercepting(), _directed_to(part_for, whole):
        yield


def suspended() -> contextlib.AbstractContextManager[None]:
    return _directed_to(None, None)


@contextlib.contextmanager
def _directed_to(part_for: PartFinder | None, whole: object) -> Iterator[None]:
    before = _this_thread.part_for, _this_thread.whole
    _this_thread.part_for, _this_thread.whole = part_for, whole
    try:
        yield
    finally:
        _this_thread.part_for, _this_thread.whole = before


@contextlib.contextmanager
def _intercepting() -> Iterator[None]:
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            setattr(Module, _HOOK, _Interceptor())
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                setattr(Module, _HOOK, None)
