"""Runs the file that torch.export.save wrote. Nothing here imports torch."""

from __future__ import annotations

import collections
import functools
import math
import operator
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from firesteel import _core
from firesteel._settings import wants_int8

if TYPE_CHECKING:
    from numpy.typing import NDArray

_UNBOUNDED = 2**63 - 1
_ABSENT = object()


@dataclass(frozen=True)
class Port:
    """An input or an output. Nested ones come flat, and a number is an array without axes."""

    name: str
    dtype: str
    """PyTorch's name for it, such as "float32"."""
    shape: tuple[int | str, ...]
    """A dynamic size is a formula, such as "2*s0 + 1"."""
    ranges: tuple[tuple[int, int | None], ...]
    """The inclusive bounds of each size; None where there is no upper one."""
    is_written: bool
    """Whether the model changes this input in place."""


class Program:
    """A compiled model with its state: the buffers that it changes. `firesteel.load` makes one.

    Call it as the module was called for export, with NumPy or DLPack arrays for tensors. Calls from
    several threads take turns; give each a clone to have them run at once.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __init__(self, runner: _core.Runner, /) -> None:
        self._runner = runner
        self._positional, self._keywords, self._returned = runner.trees()
        self._input_leaves, self._output_leaves = runner.leaves()
        self.inputs, self.outputs = (tuple(map(_port, side)) for side in runner.ports())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """New NumPy arrays, nested as the module's results were. A dataclass becomes a dict."""
        arrays = self._runner.run(self._flatten(args, kwargs))
        leaves = (
            constant if port < 0 else arrays[port].item() if is_number else arrays[port]
            for port, is_number, constant in self._output_leaves
        )
        return _nest(self._returned, leaves)

    def value_and_grad(
        self, /, *args: Any, **kwargs: Any
    ) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
        """The first output that is a single float, and its gradients by the parameters' names.

        The first call compiles again, from the file, which must not have been written since.
        """
        (_, value), *gradients = self._runner.value_and_gradients(self._flatten(args, kwargs))
        return value, dict(gradients)

    def clone(self, *, threads: int | None = None) -> Program:
        """A program that shares the code and the weights. Its state is as in the file."""
        return Program(self._runner.clone(_thread_count(threads)))

    def reset(self) -> None:
        """Sets the state back to what the file has."""
        self._runner.reset()

    def __repr__(self) -> str:
        return f"<firesteel.Program ({_describe(self.inputs)}) -> ({_describe(self.outputs)})>"

    def _flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        names = [*self._positional[1], *self._keywords[1]]
        trees = [*self._positional[2], *self._keywords[2]]
        given = dict(zip(names, args, strict=False))
        takes = f"the model takes ({', '.join(map(str, names))})"
        if len(args) > len(names):
            raise TypeError(f"{takes}, but was given {len(args)} arguments")
        for keyword in kwargs:
            if keyword in given or keyword not in names:
                problem = "twice" if keyword in given else "too"
                raise TypeError(f"{takes}, but was given {keyword!r} {problem}")
        given.update(kwargs.items())

        found: list[tuple[str, Any]] = []
        for name, tree in zip(names, trees, strict=True):
            _collect(tree, given.get(name, _ABSENT), str(name), found)
        arrays = []
        for (path, value), (port, is_number, fixed) in zip(found, self._input_leaves, strict=True):
            if port < 0:
                _require_constant(path, value, fixed)
            elif value is _ABSENT:
                raise TypeError(f"{takes}, but {path} is missing")
            else:
                arrays.append(_array(operator.index(value) if is_number else value))
        return arrays


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, quantize: str | None = None
) -> Program:
    """Compiles the program that `torch.export.save` wrote to `path`, and packs its weights.

    By default there are OMP_NUM_THREADS threads if that is set, and else one on each core.
    With `quantize="int8"`, calls multiply by the weights in 8 bits.
    Raises ValueError for a bad file, and NotImplementedError for unsupported operators.
    """
    os.stat(path)  # Raises the usual OSError.
    runner = _core.Runner.load(os.fsencode(path), _thread_count(threads), wants_int8(quantize))
    if quantize and not runner.quantized_products():
        warnings.warn(f"{os.fspath(path)}: {_core.nothing_to_quantize()}", stacklevel=2)
    return Program(runner)


def _thread_count(threads: int | None) -> int:
    if threads is not None and not 1 <= operator.index(threads) <= 1024:
        raise ValueError(f"threads must be from 1 to 1024, or None for the default, not {threads}")
    return threads or 0


def _port(described: _core.PortTuple) -> Port:
    name, dtype, sizes, is_written = described
    shape = tuple(low if low == high else formula for formula, low, high in sizes)
    ranges = tuple((low, None if high == _UNBOUNDED else high) for _, low, high in sizes)
    return Port(name, dtype, shape, ranges, is_written)


def _describe(ports: Sequence[Port]) -> str:
    return ", ".join(f"{p.name}: {p.dtype}[{', '.join(map(str, p.shape))}]" for p in ports)


def _collect(tree: _core.TreeTuple, value: Any, path: str, found: list[tuple[str, Any]]) -> None:
    kind, keys, children = tree
    if kind == "leaf":
        found.append((path, value))
        return
    if value is _ABSENT:
        items = [_ABSENT] * len(keys)
    elif isinstance(value, tuple | list) and kind != "mapping" and len(value) == len(keys):
        items = list(value)
    elif isinstance(value, Mapping) and kind != "list" and set(value) <= set(keys):
        items = [value.get(key, _ABSENT) for key in keys]
    elif kind == "mapping" and keys and all(hasattr(value, str(key)) for key in keys):
        items = [getattr(value, str(key)) for key in keys]
    else:
        wanted = f"dict with the keys {keys}" if kind == "mapping" else f"{kind} of {len(keys)}"
        raise TypeError(f"{path} must be a {wanted}, as it was for export")
    for key, child, item in zip(keys, children, items, strict=True):
        _collect(child, item, f"{path}[{key!r}]", found)


def _require_constant(path: str, value: Any, fixed: object) -> None:
    if value is _ABSENT or value is fixed:
        return
    if isinstance(fixed, float) and isinstance(value, float) and math.isnan(fixed):
        same = math.isnan(value)
    else:
        same = getattr(value, "ndim", 0) == 0 and bool(value == fixed)
    if not same:
        raise ValueError(
            f"export has fixed {path} to {fixed!r}, but it was given as {value!r}. "
            "Export the model again with that value, or pass it as a tensor there"
        )


def _array(value: Any) -> Any:
    import numpy  # torch.compile imports this module too, and has no need of NumPy.

    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        return value.detach() if getattr(value, "requires_grad", False) else value
    array = numpy.asarray(value)
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Outputs", fields, rename=True)


def _nest(tree: _core.TreeTuple, leaves: Iterator[Any]) -> Any:
    kind, keys, children = tree
    if kind == "leaf":
        return next(leaves)
    items = [_nest(child, leaves) for child in children]
    if kind == "mapping":
        return dict(zip(keys, items, strict=True))
    if kind == "namedtuple":
        return _named_tuple(tuple(map(str, keys)))(*items)
    return items if kind == "list" else tuple(items)
