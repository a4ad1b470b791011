"""Fallbacks and collectives as steps of a plan, which calls out to PyTorch and then goes on.

A callee gets the segment's inputs as they are, and copies of all else. Tensors cross with their
axes in the order of their strides, so that each is one block of memory.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from firesteel import _core, _torch
from firesteel._fallback import Fallback, broken_promise
from firesteel._lowering.numbers import apply
from firesteel._lowering.segment import Segment, name_of
from firesteel._tracing.bodies import calls_in
from firesteel._tracing.metadata import DTYPES, autocast_dtype
from firesteel._tracing.operator_facts import ADDRESSING, is_collective
from firesteel._tracing.tape import CPU, Call, Meta, Opaque, Slot, Symbolic, leaves, map_leaves

# Their tensors stand for more than their elements, as for a transfer that is still under way.
_NAMESPACES_OF_HANDLES = ("c10d", "dtensor", "fsdp", "profiler", "symm_mem")


def can_call_out(call: Call, training: bool) -> bool:
    namespace, name = name_of(call.operator).split(".")[:2]
    if name in ADDRESSING or name.endswith("pin_memory") or call.kwargs.get("pin_memory"):
        return False
    if any(part in namespace for part in _NAMESPACES_OF_HANDLES):
        return False
    # A backward pass may call it again.
    return not (training and (namespace != "aten" or is_random(call))) and can_cross(call)


def can_cross(call: Call) -> bool:
    """Whether copies of its tensors will do, and the plan can have its results' memory ready."""
    results = [leaf for leaf in leaves(call.result) if leaf is not None]
    if call.writes or call.bindings is not None or any(type(r) is not Slot for r in results):
        return False
    storages = {slot.storage for slot in results} - {slot.storage for slot in call.reads}
    return (
        len(storages) == len(results)
        and not any(slot.meta.is_expanded or slot.meta.reads_otherwise for slot in results)
        and all(not s.meta.foreign and s.meta.device == CPU for s in (*call.reads, *results))
        and not any(type(leaf) is Opaque for leaf in leaves((call.args, call.kwargs)))
    )


def is_random(call: Call) -> bool:
    operators = [inner.operator for inner in calls_in([call]) if not inner.bodies]
    return any(torch.Tag.nondeterministic_seeded in operator.tags for operator in operators)


def may_pass_gradients(call: Call) -> bool:
    made = [leaf for leaf in leaves(call.result) if type(leaf) is Slot]
    return not call.no_grad and all(
        any(slot.meta.can_have_gradient for slot in slots) for slots in (call.reads, made)
    )


def can_hold(segment: Segment, slot: Slot) -> bool:
    """Whether a callee could be given the tensor itself, if that were an input."""
    meta = slot.meta
    # A backward pass has other inputs, and a port takes neither complex numbers nor lazy views.
    return not (
        segment.training or slot.storage.written or meta.dtype.is_complex or meta.reads_otherwise
    )


def add_call_out(segment: Segment, call: Call, fallback: Fallback | None) -> None:
    recorder, operands = segment.recorder, list[_core.Tensor]()
    placed: dict[Slot | Symbolic, _Held | _Operand] = {}

    def place(value: Any) -> Any:
        if not isinstance(value, Slot | Symbolic):
            return value
        if value in placed:
            return placed[value]
        if isinstance(value, Symbolic):
            placed[value] = _Operand(len(operands), None)
            operands.append(segment.tensor_of(value))
        elif can_hold(segment, value) and value in segment.inputs:
            placed[value] = _Held(segment.inputs.index(value))
        else:
            block = _block_of(segment, value.meta)
            placed[value] = _Operand(len(operands), block)
            detached = apply(recorder, "detach.default", segment.handles[value])
            operands.append(apply(recorder, "permute.default", detached, block.order))
        return placed[value]

    args, kwargs = map_leaves(place, (call.args, call.kwargs))
    results = [leaf for leaf in leaves(call.result) if leaf is not None]
    blocks = [_block_of(segment, slot.meta) for slot in results]
    descriptions = []
    for slot, block in zip(results, blocks, strict=True):
        shape, strides = (
            [segment.numbers.integer(sizes[axis]) for axis in block.order]
            for sizes in (slot.meta.shape, slot.meta.strides)
        )
        descriptions.append(_core.Description(DTYPES[block.dtype], shape, strides, 0, False))
    wholes = [segment.describe(slot.meta) for slot in results]

    name, position = name_of(call.operator), len(segment.callees)
    handles = recorder.call_out(name, position, operands, descriptions, call.origin.brief)
    taken = [i for i, leaf in enumerate(leaves(call.result)) if leaf is not None]
    outputs = dict(zip(taken, blocks, strict=True))
    waits = is_collective(call.operator)
    segment.callees.append(_Callee(call.operator, args, kwargs, outputs, call.autocast, waits))
    segment.fallbacks.append(fallback)
    for slot, block, handle, whole in zip(results, blocks, handles, wholes, strict=True):
        restored = apply(recorder, "permute.default", handle, block.inverse)
        segment.handles[slot] = restored.stored_as(whole)
    segment.note(call)


@dataclass(frozen=True)
class _Block:
    """How a tensor crosses."""

    dtype: torch.dtype
    order: list[int]
    """Its axes, the outermost first."""
    inverse: list[int]

    def unpack(self, block: Tensor) -> Tensor:
        tensor = torch.view_as_complex(block) if self.dtype.is_complex else block
        return tensor if self.order == sorted(self.order) else tensor.permute(self.inverse)

    def pack(self, tensor: Tensor, sizes: list[int], maker: str) -> Tensor:
        shape = tuple(sizes[axis] for axis in self.inverse)
        if tensor.dtype != self.dtype or tensor.shape != shape:
            raise broken_promise(maker, tensor, self.dtype, shape)
        block = tensor.permute(self.order).resolve_conj().resolve_neg().contiguous()
        return torch.view_as_real(block) if self.dtype.is_complex else block


def _block_of(segment: Segment, meta: Meta) -> _Block:
    strides = [segment.numbers.integer(stride) for stride in meta.strides]
    hints = [stride if isinstance(stride, int) else stride.hint for stride in strides]
    axes = list(range(len(hints)))
    order = axes if meta.is_expanded else sorted(axes, key=lambda axis: -hints[axis])
    return _Block(meta.dtype, order, [order.index(axis) for axis in axes])


@dataclass(frozen=True)
class _Held:
    position: int
    """Among the segment's inputs."""


@dataclass(frozen=True)
class _Operand:
    position: int
    block: _Block | None
    """None for a number."""


@dataclass(frozen=True)
class _Callee:
    """As in python/src/exchange.h."""

    operator: Any
    args: Any
    kwargs: dict[str, Any]
    outputs: dict[int, _Block]
    """By their positions among the leaves of the result."""
    autocast: torch.dtype | None
    waits: bool
    """Its results are still under way when it returns."""

    def __call__(
        self, inputs: Sequence[Tensor], operands: Sequence[Tensor], shapes: Sequence[list[int]]
    ) -> list[Tensor]:
        def real(value: Any) -> Any:
            if type(value) is _Held:
                return inputs[value.position]
            if type(value) is not _Operand:
                return value
            operand = operands[value.position]
            return operand.item() if value.block is None else value.block.unpack(operand)

        casts: Any = contextlib.nullcontext()
        if self.autocast != autocast_dtype():
            casts = torch.autocast("cpu", self.autocast, self.autocast is not None)
        was_recording = torch.is_grad_enabled()
        _torch.set_grad_enabled(False)
        try:
            args, kwargs = map_leaves(real, (self.args, self.kwargs))
            with casts:
                results = list(leaves(self.operator(*args, **kwargs)))
            if self.waits:
                results = [_torch.wait_tensor(result) for result in results]
            return [
                block.pack(results[position], sizes, name_of(self.operator))
                for (position, block), sizes in zip(self.outputs.items(), shapes, strict=True)
            ]
        finally:
            _torch.set_grad_enabled(was_recording)
