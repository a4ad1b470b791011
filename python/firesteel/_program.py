"""Runs the file that torch.export.save wrote. Nothing here imports torch."""

from __future__ import annotations

import array
import collections
import dataclasses
import functools
import math
import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from firesteel import _core
from firesteel._progress import progress

if TYPE_CHECKING:
    from numpy.typing import NDArray

_UNBOUNDED = 2**63 - 1
_ABSENT = object()
_Result = TypeVar("_Result")
_Operator = Callable[..., Any]
_Operators = Mapping[str, _Operator] | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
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

    def __init__(self, runner: _core.Runner, operators: Mapping[str, _Operator], /) -> None:
        self._runner = runner
        self._operators = operators
        self._answer = functools.partial(_call_operator, operators)
        self._positional, self._keywords, self._returned = runner.trees()
        self._input_leaves, self._output_leaves = runner.leaves()
        self.inputs, self.outputs = (tuple(map(_port, side)) for side in runner.ports())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """New NumPy arrays, nested as the module's results were. A dataclass becomes a dict."""
        arrays = self._run(self._runner.run, args, kwargs)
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
        (_, value), *gradients = self._run(self._runner.value_and_gradients, args, kwargs)
        return value, dict(gradients)

    def clone(self, *, threads: int | None = None) -> Program:
        """A program that shares the code and the weights. Its state is as in the file."""
        return Program(self._runner.clone(_thread_count(threads)), self._operators)

    def interrupt(self) -> None:
        """Has the call of another thread raise InterruptedError, at its next round of a loop.

        If there is no call, it does nothing.
        """
        self._runner.interrupt()

    def reset(self) -> None:
        """Sets the state back to what the file has."""
        self._runner.reset()

    def __repr__(self) -> str:
        return f"<firesteel.Program ({_describe(self.inputs)}) -> ({_describe(self.outputs)})>"

    def _run(
        self, method: Callable[..., _Result], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> _Result:
        values = self._flatten(args, kwargs)
        arrays = [_array(value, port) for value, port in zip(values, self.inputs, strict=True)]
        # First, since a call that faults may have written too.
        for value, port in zip(values, self.inputs, strict=True):
            if port.is_written and _is_torch_tensor(value):
                sys.modules["torch"].autograd.graph.increment_version(value)
        return method(arrays, self._answer)

    def _flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """A value for each of `inputs`."""
        positional, keywords = self._positional[1], self._keywords[1]
        names = [*positional, *keywords]
        trees = [*self._positional[2], *self._keywords[2]]
        given = dict(zip(positional, args, strict=False))
        shown = [*positional, "*", *keywords] if keywords else positional
        takes = f"the model takes ({', '.join(map(str, shown))})"
        if len(keywords) == 1 and len(args) == len(names):  # It can be nothing else.
            given[keywords[0]] = args[-1]
        elif len(args) > len(positional):
            # The file does not say where forward() has the parameters that export got by keyword.
            advice = ". Give by keyword what export got by keyword" if keywords else ""
            raise TypeError(f"{takes}, but was given {len(args)} arguments by position{advice}")
        for keyword in kwargs:
            if keyword in given or keyword not in names:
                problem = "twice" if keyword in given else "too"
                raise TypeError(f"{takes}, but was given {keyword!r} {problem}")
        given.update(kwargs.items())

        found: list[tuple[str, Any]] = []
        for name, tree in zip(names, trees, strict=True):
            _collect(tree, given.get(name, _ABSENT), str(name), found)
        values = []
        for (path, value), (port, is_number, fixed) in zip(found, self._input_leaves, strict=True):
            if port < 0:
                _require_constant(path, value, fixed)
            elif value is _ABSENT:
                raise TypeError(f"{takes}, but {path} is missing")
            else:
                values.append(operator.index(value) if is_number else value)
        return values


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    quantize: str | None = None,
    precision: str = "float32",
    device: str = "cpu",
    operators: _Operators | Sequence[_Operators] = (),
) -> Program:
    """Compiles the program that `torch.export.save` wrote to `path`, and packs its weights.

    By default there are OMP_NUM_THREADS threads if that is set, and else one on each core.
    With `quantize="int8"` or "int4", calls multiply by the weights in so many bits. With
    `precision="bfloat16"`, they round what they multiply, where that is quicker. With
    `device="cuda"`, they run on the first GPU, and still take and give arrays of the CPU.
    `operators` defines the custom operators that the model calls: a dict of functions by names
    such as "mylib::scale", the path of a shared library, or a list of those.
    Raises ValueError for a bad file, and NotImplementedError for unsupported operators.
    """
    os.stat(path)  # Raises the usual OSError.
    options = _core.read_options({"quantize": quantize, "precision": precision, "device": device})
    functions, libraries = _sort_operators(operators)
    with progress(f"loading {os.path.basename(os.fsdecode(path))}"):
        runner = _core.Runner.load(
            os.fsencode(path), _thread_count(threads), options, libraries, list(functions)
        )
    if quantize and not runner.quantized_products():
        warnings.warn(f"{os.fspath(path)}: {_core.nothing_to_quantize()}", stacklevel=2)
    return Program(runner, functions)


def _sort_operators(
    given: _Operators | Sequence[_Operators],
) -> tuple[dict[str, _Operator], list[bytes]]:
    """The functions by their operators' names, and the paths of the libraries."""
    functions: dict[str, _Operator] = {}
    libraries = []
    for source in [given] if isinstance(given, Mapping | str | os.PathLike) else given:
        if not isinstance(source, Mapping):
            os.stat(source)
            libraries.append(os.fsencode(source))
            continue
        for name, function in source.items():
            if not isinstance(name, str) or not callable(function):
                raise TypeError(
                    f"operators must map names to functions, not {name!r} to {function!r}"
                )
            functions[_core.Runner.operator_name(name)] = function
    return functions, libraries


def _call_operator(
    operators: Mapping[str, _Operator], name: str, arguments: list[tuple[str, Any, bool]]
) -> list[Any]:
    """The outputs of a custom operator, flat. One of PyTorch's own kind gets torch tensors."""
    function = operators[name]
    if type(function).__module__.startswith("torch."):
        arguments = [(key, _as_torch(value), is_keyword) for key, value, is_keyword in arguments]
    try:
        returned = function(
            *(value for _, value, is_keyword in arguments if not is_keyword),
            **{key: value for key, value, is_keyword in arguments if is_keyword},
        )
    except Exception as error:
        if sys.version_info >= (3, 11):
            error.add_note(f"It was raised by the custom operator {name}.")
        raise
    port = Port(f"an output of {name}", "", (), (), is_written=False)
    return [_array(value, port) for value in _leaves(returned)]


def _as_torch(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_torch(item) for item in value]
    return sys.modules["torch"].from_numpy(value) if hasattr(value, "__dlpack__") else value


def _leaves(returned: Any) -> Iterator[Any]:
    if isinstance(returned, tuple | list):
        for item in returned:
            yield from _leaves(item)
    elif returned is not None:
        yield returned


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
    if kind in ("mapping", "namedtuple"):
        value = _by_name(value, keys)
    if value is _ABSENT:
        items = [_ABSENT] * len(keys)
    elif isinstance(value, tuple | list) and kind != "mapping" and len(value) == len(keys):
        items = list(value)
    elif isinstance(value, Mapping) and kind != "list":
        for key in value:
            if key not in keys and value[key] is not None:
                raise TypeError(f"{path} has {key!r}, but export saw only {keys} there")
        items = [value.get(key, _ABSENT) for key in keys]
    else:
        wanted = f"dict with the keys {keys}" if kind == "mapping" else f"{kind} of {len(keys)}"
        raise TypeError(f"{path} must be a {wanted}, as it was for export")
    for key, child, item in zip(keys, children, items, strict=True):
        _collect(child, item, f"{path}[{key!r}]", found)


def _by_name(value: Any, keys: Sequence[str | int]) -> Any:
    """An object with named fields as a dict, so that none is swapped or passed over."""
    if isinstance(value, Mapping) or hasattr(value, "__dlpack__"):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return value._asdict() if hasattr(value, "_asdict") else value
    if keys and all(hasattr(value, str(key)) for key in keys):
        return {key: getattr(value, str(key)) for key in keys}
    return value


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


def _is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _array(value: Any, port: Port) -> Any:
    """What DLPack can pass on with its values intact."""
    import numpy  # torch.compile imports this module too, and has no need of NumPy.

    def refuse_if_written(cause: str) -> None:
        if port.is_written:
            raise ValueError(f"the model changes the input {port.name!r} in place, but {cause}")

    if _is_torch_tensor(value):
        if value.requires_grad and sys.modules["torch"].is_grad_enabled():
            refuse_if_written("it requires grad, and autograd would not see that. Detach it")
        # DLPack has no negative or conjugate bit.
        if value.is_neg():
            refuse_if_written("it is a negated view. Pass its resolve_neg()")
        if value.is_conj():
            refuse_if_written("it is a conjugated view. Pass its resolve_conj()")
        return value.detach().resolve_neg().resolve_conj()
    if not isinstance(value, numpy.ndarray):
        if hasattr(value, "__dlpack__"):
            return value
        if not isinstance(value, memoryview | bytearray | array.array):
            refuse_if_written(f"it is a {type(value).__name__}. Pass an array")
    elif type(value) is not numpy.ndarray and numpy.ma.is_masked(value):
        raise ValueError(f"the input {port.name!r} has masked elements. Pass its filled()")
    plain = numpy.asarray(value)
    if plain.dtype.isnative and plain.flags.aligned:
        return plain
    refuse_if_written("it is big-endian or not aligned. Pass a native copy")
    return plain.astype(plain.dtype.newbyteorder("="))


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
