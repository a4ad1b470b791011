"""A traced graph: ATen calls in program order, over tensors of which only the metadata is known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from firesteel._fallback import Fallback, Origin
from firesteel._torch import OpOverload

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Symbolic:
    """An int, float or bool that is known only at run time."""

    expression: Any
    """Dynamo's, or from firesteel.compile a Size."""
    kind: type
    value: Any = field(compare=False)
    """The SymInt, SymFloat or SymBool."""


@dataclass(frozen=True)
class Opaque:
    """An argument that is neither a tensor nor a number, such as a DTensor's device mesh."""

    position: int


Integer = int | Symbolic


class Binding(NamedTuple):
    """Where a nest of tensors and numbers has `scale * symbol + shift`."""

    path: tuple[int, ...] = ()
    part: str = ""
    """Of a tensor: "shape", "stride" or "offset". Empty for a number, a bool counting as one."""
    axis: int = 0
    scale: int = 1
    shift: int = 0
    is_truth: bool = False

    def holder_in(self, nest: Any) -> Any:
        for position in self.path:
            nest = nest[position]
        return nest

    def code(self, nest: str) -> str:
        """Python that gives the symbol's value."""
        parts = {
            "": "",
            "shape": f".shape[{self.axis}]",
            "stride": f".stride({self.axis})",
            "offset": ".storage_offset()",
        }
        code = nest + "".join(f"[{position}]" for position in self.path) + parts[self.part]
        if (self.scale, self.shift) != (1, 0):
            return f"({code} - {self.shift}) // {self.scale}"
        return f"int({code})" if self.is_truth else code


Bindings = dict[Any, Binding]


class MispredictionError(Exception):
    """Dynamo's own trace was not enough to go by, so every call has to be run on fake tensors."""


class Meta(NamedTuple):
    dtype: torch.dtype
    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]
    offset: Integer
    storage_bytes: Integer
    foreign: str
    """What keeps compiled code from handling the tensor, such as its device; else empty."""
    device: torch.device = CPU
    """A GPU only if we compile for it."""
    is_conj: bool = False
    is_neg: bool = False

    @property
    def reads_otherwise(self) -> bool:
        """Whether it is a view that conjugates or negates what is stored."""
        return self.is_conj or self.is_neg

    @property
    def can_have_gradient(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex

    @property
    def is_expanded(self) -> bool:
        return 0 in self.strides and any(
            stride == 0 and size not in (0, 1)
            for size, stride in zip(self.shape, self.strides, strict=True)
        )

    def symbolic_parts(self) -> list[Symbolic]:
        parts = (*self.shape, *self.strides, self.offset)
        return [part for part in parts if isinstance(part, Symbolic)]


@dataclass(eq=False, slots=True)
class Storage:
    """Memory that several tensors may share."""

    is_input: bool = False
    is_weight: bool = False
    requires_grad: bool = False
    written: bool = False


@dataclass(eq=False, slots=True)
class Slot:
    """One tensor. Writes to it keep the slot; a change of its shape makes a successor."""

    meta: Meta
    storage: Storage
    successor: "Slot | None" = None
    item: Any = None
    """What .item() gives, a number or a Symbolic, if Dynamo knows."""


@dataclass(eq=False, slots=True)
class Call:
    """An ATen call or control flow. Arguments are constants, Slots, Symbolics and lists of them."""

    operator: OpOverload
    args: Any
    kwargs: dict[str, Any]
    result: Any
    reads: list[Slot]
    """Every tensor argument."""
    writes: list[Slot]
    is_view: bool = False
    expansion: "list[Step] | None" = None
    """For a composite operator, what PyTorch's own definition of it calls."""
    autocast: torch.dtype | None = None
    """As it is set for the device of the arguments."""
    origin: Origin = field(default_factory=Origin)
    no_grad: bool = False
    is_predicted: bool = False
    """Its result is described as in Dynamo's own trace, and it was not expanded."""
    bindings: Bindings | None = None
    """The symbols that the result defines. None unless its layout depends on the data."""
    bodies: "Sequence[Body]" = ()
    """For control flow, whose `operator` is a higher-order one."""
    in_python: "Callable[[], HostCall] | None" = None
    """Compiles each body alone, for when no segment can take them."""


@dataclass(eq=False, slots=True)
class Body:
    """A branch, or one round of a loop. What it captures are the tape's own Slots."""

    inputs: list[Any]
    bindings: Bindings
    """The symbols that the inputs define."""
    steps: "list[Step]"
    outputs: list[Any]


@dataclass(eq=False, slots=True)
class HostCall:
    """A Python call that is made as it stands, on real tensors. It may write to any of them."""

    function: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]
    result: Any
    bindings: Bindings = field(default_factory=dict)
    """The symbols that the result defines."""
    fallback: Fallback | None = None
    autocast: torch.dtype | None = None
    only_reads: bool = False
    """It makes no tensor and writes none, so it may run ahead of unrelated work."""
    no_grad: bool = True
    is_delegated: bool = False
    """It is no fallback, and yet computes a tensor whose gradient only PyTorch knows."""
    origin: Origin = field(default_factory=Origin)


@dataclass(eq=False, slots=True)
class Literal:
    """A fresh tensor with known contents, as from torch.tensor([1, 2])."""

    value: torch.Tensor
    result: Slot


_NESTS = (tuple, list, dict)
Step = Call | HostCall | Literal


@dataclass
class Tape:
    training: bool
    """Whether autograd has to record the graph."""
    inputs: list[Any] = field(default_factory=list)
    """A Slot for each tensor argument, and None for the others."""
    attributes: dict[Slot, torch.Tensor] = field(default_factory=dict)
    """Tensors that the graph holds itself."""
    bindings: dict[Any, str] = field(default_factory=dict)
    """The symbols that the arguments define, each with code that reads it from them."""
    steps: list[Step] = field(default_factory=list)
    checkpoints: list[slice] = field(default_factory=list)
    """The steps that the backward pass is to run again, in order and none within another."""
    outputs: Any = ()
    epilogue: list[HostCall] = field(default_factory=list)
    """Leaves PyTorch's global switches as the graph does, once the outputs are made."""
    differentiable: set[Slot] = field(default_factory=set)
    """The outputs that need gradients."""
    counted_writes: set[Storage] = field(default_factory=set)
    """The memory whose version eager would move."""
    placed_inputs: set[Slot] = field(default_factory=set)
    """The inputs whose offset in their storage matters to the result."""


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nest of lists, tuples, dicts and slices, with `function` applied to the leaves."""
    if isinstance(value, tuple):
        return tuple([map_leaves(function, item) for item in value])
    if isinstance(value, list):
        return [map_leaves(function, item) for item in value]
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    if not isinstance(value, _NESTS):
        return iter((value,))
    found: list[Any] = []
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, _NESTS):
            found += leaves(item)
        else:
            found.append(item)
    return iter(found)


def slots_in(value: Any) -> list[Slot]:
    if type(value) is Slot:
        return [value]
    return [leaf for leaf in leaves(value) if type(leaf) is Slot]


def device_of(slots: list[Slot]) -> torch.device:
    """That of the first which is on a GPU, if any is."""
    for slot in slots:
        if slot.meta.device != CPU:
            return slot.meta.device
    return CPU


def latest(value: Any) -> Any:
    while type(value) is Slot and value.successor is not None:
        value = value.successor
    return value


def key_of(value: Any, numbering: dict[Slot, int]) -> Any:
    """Equal for arguments that make a function call the same operators. Numbers their tensors."""
    kind = type(value)
    if kind is Slot:
        return value.meta, numbering.setdefault(value, len(numbering))
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, tuple | list):
        return kind, *[key_of(item, numbering) for item in value]
    if isinstance(value, dict):
        return dict, *[(name, key_of(item, numbering)) for name, item in value.items()]
    if kind is slice:
        return slice, key_of((value.start, value.stop, value.step), numbering)
    if isinstance(value, float | complex):
        return kind, repr(value)  # Tells -0.0 from 0.0.
    return kind, value if kind.__hash__ is not None else id(value)
