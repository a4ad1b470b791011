"""Under torch.use_deterministic_algorithms, eager fills each tensor that it leaves undefined."""

import math

import torch
from torch.utils import deterministic

from firesteel._tracing.tape import Call, Step

aten = torch.ops.aten

_EMPTY = (
    aten.empty,
    aten.empty_like,
    aten.empty_permuted,
    aten.empty_strided,
    aten.new_empty,
    aten.new_empty_strided,
)


def with_empty_tensors_filled(steps: list[Step]) -> list[Step]:
    if not torch.are_deterministic_algorithms_enabled():
        return steps
    if not deterministic.fill_uninitialized_memory:  # type: ignore[attr-defined]
        return steps
    filled: list[Step] = []
    for step in steps:
        filled.append(step)
        if isinstance(step, Call) and step.operator.overloadpacket in _EMPTY:
            empty = step.result
            empty.storage.written = True
            arguments = (empty, _filler(empty.meta.dtype))
            filled.append(
                Call(aten.fill_.Scalar, arguments, {}, empty, [empty], [empty], origin=step.origin)
            )
    return filled


def _filler(dtype: torch.dtype) -> float:
    if dtype.is_floating_point or dtype.is_complex:
        return math.nan
    return True if dtype == torch.bool else torch.iinfo(dtype).max
