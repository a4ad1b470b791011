"""Which device's segment takes a call, where a graph has tensors on a GPU."""

from collections.abc import Callable

import torch

from firesteel._tracing.tape import CPU, Call, Slot, slots_in

_TRANSFERS = ("aten._to_copy.", "aten.copy_.", "aten.copy.", "aten.to.", "aten.type_as.")
# What PyTorch turns the products of a SparseSemiStructuredTensor into.
_SPARSE_PRODUCTS = (
    "aten._cslt_sparse_mm.",
    "aten._sparse_semi_structured_addmm.",
    "aten._sparse_semi_structured_linear.",
    "aten._sparse_semi_structured_mm.",
    "semi_structured.",
)


def device_for(call: Call, is_literal: Callable[[Slot], bool]) -> torch.device | None:
    """None if no segment can.

    One on a GPU also reads what the CPU has of literals, single numbers and indices. Other floats
    would get their gradients on the wrong device.
    """
    made = [*call.writes, *slots_in(call.result)]
    devices = {slot.meta.device for slot in made}
    for slot in call.reads:
        meta = slot.meta
        can_move = not meta.shape or not meta.can_have_gradient or is_literal(slot)
        if not (made and meta.device == CPU and can_move):
            devices.add(meta.device)
    return None if len(devices) > 1 else next(iter(devices), CPU)


def is_pytorchs_job(name: str, device: torch.device | None) -> bool:
    """Whether we could do no better, so that leaving the call to PyTorch is no fallback."""
    if device is None:
        return name.startswith(_TRANSFERS)
    return device != CPU and name.startswith(_SPARSE_PRODUCTS)
