"""Runs a function once, and keeps the ATen calls that lead from its variables to its result.

All else that it computes is data. What would make the calls themselves differ at another point,
such as a Python `if` on a variable, is refused.
"""

import inspect
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from firesteel import _torch
from firesteel._tracing.metadata import DTYPES, storage_identity
from firesteel._tracing.operator_facts import LIFTS
from firesteel._tracing.tape import leaves
from firesteel._tracing.writes import written_parameters

aten = torch.ops.aten

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
# These see a tensor's numbers without an ATen call that reaches a mode.
_READERS = {"tolist", "numpy", "__array__", "__dlpack__", "__float__", "__int__", "apply_", "map_"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    is_alias: bool = False


class Reference:
    """A tensor's number: the variables come first, then each tensor as the steps meet it."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other.number == self.number

    def __hash__(self) -> int:
        return self.number


class Step(NamedTuple):
    operator: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    results: tuple[tuple[Reference, Layout] | None, ...]
    source: str


class Program(NamedTuple):
    """Holds no tensor, so it can be the key of its compiled code."""

    variables: tuple[Layout, ...]
    data: tuple[tuple[Reference, Layout], ...]
    steps: tuple[Step, ...]
    result: Reference


class Trace(NamedTuple):
    program: Program
    data: tuple[Tensor, ...]
    result: Tensor


class _Call(NamedTuple):
    operator: _torch.OpOverload
    arguments: Any
    keywords: dict[str, Any]
    results: list[tuple[Tensor, Layout] | None]
    reads: set[int]
    changes: set[int]
    """The storages of its results and of what it writes."""
    source: str


def trace(
    function: Callable[[], Any], variables: Sequence[Tensor], may_read_result: bool = False
) -> Trace:
    calls = _Calls(variables)
    with _Readers(calls), calls:
        result = function()
    if not isinstance(result, Tensor) or not result.is_floating_point():
        given = result.dtype if isinstance(result, Tensor) else type(result).__name__
        raise TypeError(f"the function must return one floating-point tensor, not {given}")
    for storage, complaint in calls.escapes:
        if not (may_read_result and storage == storage_identity(result)):
            raise ValueError(
                f"{complaint}. Bounds cannot follow numbers out of tensors: use torch.where for "
                "a choice, and torch.stack to join tensors"
            )
    return _as_program(calls, variables, result)


def _source() -> str:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def _storages(nest: Any) -> set[int]:
    return {storage_identity(leaf) for leaf in leaves(nest) if isinstance(leaf, Tensor)}


def _layout(tensor: Tensor, is_alias: bool = False) -> Layout:
    if tensor.layout != torch.strided:
        return Layout(tensor.dtype, tuple(tensor.shape), ())
    offset = int(tensor.storage_offset())
    return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride(), offset, is_alias)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Calls(_torch.DispatchMode):
    def __init__(self, variables: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.made: list[_Call] = []
        self.varying = _storages(list(variables))
        self.written: set[int] = set()
        self.escapes: list[tuple[int, str]] = []

    def note_escape(self, tensors: Any, how: str) -> None:
        for storage in _storages(tensors) & self.varying:
            self.escapes.append((storage, f"{how} at {_source()} reads a tensor that varies"))

    @_torch.hidden_from_dynamo
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func in LIFTS:  # The function may yet write to it.
            func, args = aten.clone.default, (args[0].clone(),)
        elif func is aten.index.Tensor:
            self.note_escape(list(filter(_is_mask, args[1])), "indexing by a mask")
            places = [own.nonzero().unbind(1) if _is_mask(own) else own for own in args[1]]
            args = args[0], list(leaves(places))
        elif torch.Tag.dynamic_output_shape in func.tags or isinstance(result, int | float):
            self.note_escape(args, str(func))

        reads = _storages((args, kwargs))
        varies = not reads.isdisjoint(self.varying) and not _reads_only_shape(func)
        # Those that vary may have a probability of 0, which the operator table will see.
        if torch.Tag.nondeterministic_seeded in func.tags and not varies:
            raise random_error(f"{func} at {_source()}")
        written = _storages(
            [
                args[position] if position < len(args) else kwargs.get(name)
                for position, name in written_parameters(func)
            ]
        )
        changes = written | _storages(result)
        self.written |= written
        if varies:
            self.varying |= changes
        results = [
            (own, _layout(own, storage_identity(own) in reads)) if torch.is_tensor(own) else None
            for own in leaves(result)
        ]
        self.made.append(_Call(func, args, kwargs, results, reads, changes, _source()))
        return result


def _reads_only_shape(operator: _torch.OpOverload) -> bool:
    name = operator.overloadpacket.__name__
    return bool(name.endswith("_like") or name.startswith("new_"))


def random_error(culprit: str) -> ValueError:
    return ValueError(
        f"{culprit} draws random numbers, so no bounds would hold for the next call. Draw them "
        "outside the function, and turn dropout off"
    )


class _Readers(TorchFunctionMode):
    def __init__(self, calls: _Calls) -> None:
        super().__init__()
        self._calls = calls

    @_torch.hidden_from_dynamo
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _READERS:
            self._calls.note_escape(args, name)
        elif name in _CONSTRUCTORS:
            nests = [own for own in (*args, *kwargs.values()) if isinstance(own, list | tuple)]
            self._calls.note_escape(nests, f"torch.{name} of a list")
        return func(*args, **kwargs)


def _needed_calls(calls: _Calls, result: Tensor) -> list[_Call]:
    """A tensor that is ever written is made again from its start, as its values have changed."""
    replayed, needed = calls.varying | calls.written, _storages(result)
    kept = []
    for call in reversed(calls.made):
        if call.changes & needed & replayed:
            kept.append(call)
            needed |= call.reads
    return kept[::-1]


def _as_program(calls: _Calls, variables: Sequence[Tensor], result: Tensor) -> Trace:
    references = {id(own): Reference(number) for number, own in enumerate(variables)}
    data: dict[Reference, Tensor] = {}

    def number(tensor: Tensor) -> Reference:
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            raise NotImplementedError(
                f"bounds need dense tensors on the CPU, not {tensor.layout} on {tensor.device}"
            )
        if tensor.dtype not in DTYPES:
            raise NotImplementedError(f"bounds cannot be computed with {tensor.dtype}")
        return references.setdefault(id(tensor), Reference(len(references)))

    def freeze(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(freeze, value))
        if isinstance(value, float) and math.isnan(value):
            return math.nan  # Tuples are equal if they hold the very same one.
        if not isinstance(value, Tensor):
            return value
        if id(value) not in references:
            if storage_identity(value) in calls.written | calls.varying:
                raise ValueError(
                    f"the function reads a tensor of shape {list(value.shape)} from outside, which "
                    "it also writes or which shares memory with a variable"
                )
            data[number(value)] = value.detach().resolve_neg().contiguous()
        return number(value)

    steps = tuple(
        Step(
            str(call.operator),
            freeze(call.arguments),
            freeze(list(call.keywords.items())),
            tuple(own and (number(own[0]), own[1]) for own in call.results),
            call.source,
        )
        for call in _needed_calls(calls, result)
    )
    if not calls.written.isdisjoint(_storages(list(variables))):
        raise ValueError("the function writes to a parameter")
    output = freeze(result)
    layouts = tuple((key, _layout(own)._replace(offset=0)) for key, own in data.items())
    program = Program(tuple(map(_layout, variables)), layouts, steps, output)
    return Trace(program, tuple(data.values()), result)
