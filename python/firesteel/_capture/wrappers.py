"""What firesteel.compile returns: objects that act as the function or the module does."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from firesteel._capture.function import Function, Policy
from firesteel._settings import read_settings


def wrap(model: Any, options: dict[str, Any], dynamic: bool | None, fullgraph: bool) -> Any:
    policy = Policy(read_settings(None, options), options, dynamic, fullgraph)
    if isinstance(model, torch.nn.Module):
        return _compile_module(getattr(model, "__wrapped_module__", model), policy)
    return CompiledFunction(model, policy)


def _choices_of(policy: Policy) -> tuple[dict[str, Any], bool | None, bool]:
    return policy.options, policy.dynamic, policy.fullgraph


class CompiledFunction:
    def __init__(self, target: Callable[..., Any], policy: Policy) -> None:
        functools.update_wrapper(self, target, updated=())
        self._target, self._policy = target, policy
        self._function = Function(_name_of(target), policy)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._target(*args, **kwargs)
        return self._function(self._target, args, kwargs)

    def __get__(self, owner: object, _: object = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> Any:
        if isinstance(self._target, types.FunctionType) and _is_found_by_name(self):
            return self._target.__qualname__
        return wrap, (self._target, *_choices_of(self._policy))


def _name_of(target: Any) -> str:
    is_native = isinstance(target, types.BuiltinFunctionType)
    return getattr(target, "__name__" if is_native else "__qualname__", type(target).__name__)


def _is_found_by_name(function: Any) -> bool:
    """As after use as a decorator."""
    found = function.__wrapped__.__globals__
    return found.get(function.__qualname__) is function


def _compile_module(module: torch.nn.Module, policy: Policy) -> torch.nn.Module:
    """An object of a subclass, with the same __dict__. Its methods call the compiled forward."""
    base: Any = type(module)
    call = CompiledFunction(module, policy)
    compiled_forward = CompiledFunction(types.MethodType(base.forward, module), policy)

    class Compiled(base):  # type: ignore[misc]
        __wrapped_module__: ClassVar[Any] = staticmethod(module)

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        @functools.wraps(base.forward)
        def forward(self, /, *args: Any, **kwargs: Any) -> Any:
            return compiled_forward(*args, **kwargs)

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return base(*args, **kwargs)  # As for a slice of a Sequential, which is another module.

        def __reduce_ex__(self, _: object) -> Any:
            return wrap, (module, *_choices_of(policy))

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return wrap(copy.deepcopy(module, memo), *_choices_of(policy))

    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(Compiled, name, getattr(base, name))
    compiled: torch.nn.Module = object.__new__(Compiled)
    object.__setattr__(compiled, "__dict__", vars(module))
    return compiled
