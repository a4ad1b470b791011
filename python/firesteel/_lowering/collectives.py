"""The functional collectives of torch.distributed, as steps of a plan.

The step calls out to the process group and waits for the result, so the wait that follows it in
the tape has nothing left to do. A call out is never dropped, merged, moved or frozen.
"""

from dataclasses import replace

import torch

from firesteel._lowering.call_outs import add_call_out, can_cross
from firesteel._lowering.segment import Segment
from firesteel._tracing.operator_facts import is_collective, is_wait
from firesteel._tracing.tape import CPU, Call, slots_in


def communicates(call: Call) -> bool:
    return is_collective(call.operator) or is_wait(call.operator)


def can_be_step(segment: Segment, call: Call) -> bool:
    if segment.training or segment.device != CPU:
        return False
    if is_wait(call.operator):
        return all(slot.storage in segment.received for slot in call.reads)
    return can_cross(call)


def add_step(segment: Segment, call: Call) -> None:
    if is_wait(call.operator):
        copy = replace(call, operator=torch.ops.aten.clone.default, expansion=None)
        for given, result in zip(call.reads, slots_in(call.result), strict=True):
            segment.add_call(replace(copy, args=(given,), result=result, reads=[given]))
    else:
        add_call_out(segment, call, None)
    segment.received.update(slot.storage for slot in slots_in(call.result))
