"""flex_attention as one kernel of a segment, with its score and mask functions inside."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.overrides import TorchFunctionMode

from firesteel import _core
from firesteel._errors import UnsupportedTorchError
from firesteel._fallback import Fallback, summary
from firesteel._lowering.exports import symbols_in
from firesteel._lowering.numbers import apply
from firesteel._lowering.refusals import check_tensors, try_table
from firesteel._lowering.segment import Segment
from firesteel._tracing.capture import capture
from firesteel._tracing.flex_attention import FlexAttention
from firesteel._tracing.host_calls import as_call
from firesteel._tracing.tape import (
    Call,
    HostCall,
    Literal,
    Meta,
    Slot,
    Step,
    Storage,
    leaves,
    slots_in,
)

_POSITIONS = [torch.int64] * 4


class _IndexingByTensors(TorchFunctionMode):
    """x[i] would ask for the value of an `i` without axes, which only the kernel has."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__getitem__:
            parts = list(leaves(args[1]))
            tensors = [part for part in parts if isinstance(part, torch.Tensor)]
            if tensors and all(isinstance(p, torch.Tensor | int | torch.SymInt) for p in parts):
                indices = [
                    p if isinstance(p, torch.Tensor) else torch.full((), p, dtype=torch.int64)
                    for p in parts
                ]
                return torch.ops.aten.index.Tensor(args[0], indices)
        return func(*args, **(kwargs or {}))


def add_flex_attention(segment: Segment, call: Call) -> None:
    """As Segment.add_call."""
    query, key, value, score_mod, block_mask, scale, options, *captured = call.args
    if options.get("OUTPUT_MAX"):
        raise NotImplementedError("it returns the largest scores")
    score_captures, mask_captures = captured
    *_, block_queries, block_keys, mask_mod = block_mask
    score = torch.promote_types(query.meta.dtype, torch.float32)
    result, log_total, largest = call.result
    handles = _core.flex_attention(
        segment.recorder,
        segment.argument([query, key, value, *block_mask[2:6], scale]),
        block_queries,
        block_keys,
        functools.partial(_apply, segment, call, score_mod, [score, *_POSITIONS], score_captures),
        functools.partial(_apply, segment, call, mask_mod, _POSITIONS, mask_captures),
        bool(options.get("OUTPUT_LOGSUMEXP")),
        [segment.describe(slot.meta) for slot in (result, log_total)],
        call.origin.brief,
    )
    segment.handles[result], segment.handles[log_total] = handles
    segment.handles[largest] = apply(segment.recorder, "zeros_like.default", handles[1])
    segment.note(call)


def _apply(
    segment: Segment,
    call: Call,
    function: Callable[..., Any],
    dtypes: list[torch.dtype],
    captured: Sequence[Any],
    handles: list[_core.Tensor],
) -> _core.Tensor:
    """The function is traced anew: Dynamo has given it narrower numbers than eager does."""
    arguments = [Slot(Meta(dtype, (), (), 0, dtype.itemsize, ""), Storage()) for dtype in dtypes]
    inputs = list(dict.fromkeys(slots_in((arguments, captured))))
    mode = cast(FlexAttention, call.operator).mode
    symbols = symbols_in((captured, [slot.meta.symbolic_parts() for slot in inputs]))

    def run(*args: Any) -> Any:
        with _IndexingByTensors():
            return function(*args)

    try:
        traced = capture(run, (*arguments, *captured), {}, inputs, mode, symbols)
    except UnsupportedTorchError:
        raise
    except Exception as error:
        raise NotImplementedError(summary(error)) from error
    if traced.attributes:
        raise NotImplementedError("its score or mask function holds a tensor of its own")
    steps, result = traced.instantiate(inputs, call.origin)
    with segment.scope():
        segment.handles |= zip(arguments, handles, strict=True)
        _add_all(segment, steps)
        return segment.tensor_of(next(leaves(result)))


def _add_all(segment: Segment, steps: Sequence[Step]) -> None:
    def record(call: Call) -> None:
        check_tensors(call)
        segment.add_call(call)

    for step in steps:
        if isinstance(step, Literal):
            segment.add_literal(step)
            continue
        if isinstance(step, HostCall):  # Dynamo passes a float that varies as a tensor.
            if (call := as_call(step)) is None:
                raise NotImplementedError("Python has to run inside its score or mask function")
            record(call)
            continue
        rest = try_table(step, record)
        if isinstance(rest, Fallback):
            raise NotImplementedError(f"{rest.subject}: {rest.reason}")
        _add_all(segment, rest)
