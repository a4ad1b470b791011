"""Which device's segment takes a call, and which calls PyTorch does better."""

import re
from collections.abc import Callable

import torch

from firesteel._tracing.tape import CPU, Call, Slot, Symbolic, slots_in

_TRANSFERS = ("aten._to_copy.", "aten.copy_.", "aten.copy.", "aten.to.", "aten.type_as.")
# What PyTorch turns the products of a SparseSemiStructuredTensor into.
_SPARSE_PRODUCTS = (
    "aten._cslt_sparse_mm.",
    "aten._sparse_semi_structured_addmm.",
    "aten._sparse_semi_structured_linear.",
    "aten._sparse_semi_structured_mm.",
    "semi_structured.",
)
_FACTORISATIONS = re.compile(
    r"aten\._?(linalg_(cholesky|det|eig|inv|ldl|lu|matrix_exp|pinv|qr|slogdet|solve|svd)"
    r"|cholesky|geqrf|lu_solve|triangular_solve)"
)
# From here on, PyTorch's threaded LAPACK gains more than a cut in the graph costs.
_LARGE_MATRIX = 96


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


def is_large_factorisation(name: str, call: Call) -> bool:
    """By the sizes of the first call."""
    if not _FACTORISATIONS.match(name) or len(shape := call.reads[0].meta.shape) < 2:
        return False
    return all(_example(size) >= _LARGE_MATRIX for size in shape[-2:])


def _example(size: int | Symbolic) -> int:
    if not isinstance(size, Symbolic):
        return size
    known = size.value.node if isinstance(size.value, torch.SymInt) else size.expression
    return int(getattr(known, "hint", None) or 0)
