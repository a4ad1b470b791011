"""firesteel.compile. docs/compile.md is its manual."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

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
    if model is None:
        return functools.partial(compile, dynamic=dynamic, fullgraph=fullgraph, **options)
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"firesteel.compile takes a module or a function, not {model!r}")
    from firesteel._capture.wrappers import wrap  # It imports PyTorch.

    return wrap(model, options, dynamic, fullgraph)
