"""firesteel.compile. docs/compile.md is its manual."""

import copy
import functools
import types
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, overload

import torch

from firesteel._capture.function import Function, Policy
from firesteel._settings import read_settings

Compilable = TypeVar("Compilable", bound=Callable[..., Any])


@overload
def compile(
    model: Compilable, /, *, dynamic: bool | None = None, fullgraph: bool = False, **options: object
) -> Compilable: ...
@overload
def compile(
    *, dynamic: bool | None = None, fullgraph: bool = False, **options: object
) -> Callable[[Compilable], Compilable]: ...
def compile(
    model: Any = None, /, *, dynamic: bool | None = None, fullgraph: bool = False, **options: object
) -> Any:
    """Compiles a module or a function at its first call. Without one, gives a decorator.

    A module's compiled form shares all its state with it. `dynamic` is as in torch.compile, and the
    options are the backend's. With `fullgraph`, Python that cannot be left out is an error.
    """
    if dynamic is not None and type(dynamic) is not bool:
        raise TypeError(f"dynamic must be True, False or None, not {dynamic!r}")
    policy = Policy(read_settings(None, options), options, dynamic, fullgraph)
    if model is None:
        return functools.partial(compile, dynamic=dynamic, fullgraph=fullgraph, **options)
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"firesteel.compile takes a module or a function, not {model!r}")
    return _compile(model, policy)


def _compile(model: Any, policy: Policy) -> Any:
    if isinstance(model, torch.nn.Module):
        return _compile_module(getattr(model, "__wrapped_module__", model), policy)
    return CompiledFunction(model, policy)


def _recompile(model: Any, options: dict[str, Any]) -> Any:
    return compile(model, **options)


def _keywords_of(policy: Policy) -> dict[str, object]:
    return {**policy.options, "dynamic": policy.dynamic, "fullgraph": policy.fullgraph}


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
        return _recompile, (self._target, _keywords_of(self._policy))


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
            return _recompile, (module, _keywords_of(policy))

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return _recompile(copy.deepcopy(module, memo), _keywords_of(policy))

    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        setattr(Compiled, name, getattr(base, name))
    compiled: torch.nn.Module = object.__new__(Compiled)
    object.__setattr__(compiled, "__dict__", vars(module))
    return compiled
