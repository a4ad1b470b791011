"""Hands the numbers that a segment finds to the later stages that need them."""

from collections.abc import Iterable
from typing import Any

import torch

from firesteel._core import Size
from firesteel._lowering.segment import Segment
from firesteel._tracing.tape import (
    Binding,
    Call,
    HostCall,
    Meta,
    Slot,
    Storage,
    Symbolic,
    leaves,
    slots_in,
)


def symbols_in(value: Any) -> set[Any]:
    """Those of the numbers among its leaves."""
    numbers = [leaf for leaf in leaves(value) if type(leaf) is Symbolic]
    return set().union(*[number.expression.free_symbols for number in numbers])


def symbols_needed_by(stage: Segment | Call | HostCall) -> set[Any]:
    if isinstance(stage, Segment):
        return symbols_in(stage.inputs).union(*[size.free_symbols for size in stage.parameters])
    layouts = [slot.meta.symbolic_parts() for slot in slots_in(stage.result)]
    return symbols_in((stage.args, stage.kwargs, layouts)).difference(stage.bindings or ())


def export(segment: Segment, symbols: Iterable[Any]) -> list[HostCall]:
    """Makes each an output. The calls that read those must follow the segment."""
    reads = []
    for symbol in sorted(symbols, key=str):
        is_integer = type(symbol) is Size or symbol.is_integer
        kind, dtype = (int, torch.int64) if is_integer else (float, torch.float64)
        slot = Slot(Meta(dtype, (), (), 0, dtype.itemsize, "", segment.device), Storage())
        number, options = Symbolic(symbol, kind, None), {"dtype": dtype, "device": segment.device}
        segment.add_call(
            Call(
                torch.ops.aten.scalar_tensor.default, (number,), options, slot, [], [], no_grad=True
            )
        )
        segment.outputs.append(slot)
        bindings = {symbol: Binding()}
        reads.append(HostCall(torch.Tensor.item, (slot,), {}, None, bindings, only_reads=True))
    return reads
