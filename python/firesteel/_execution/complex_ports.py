"""A compiled graph takes and gives a complex tensor as pairs of floats, in the same memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from firesteel._execution.native import Native
from firesteel._tracing.tape import Slot


def with_complex_ports(native: Native, inputs: Sequence[object], outputs: Sequence[Slot]) -> Native:
    """Autograd sees the views, so the gradients of `native` are pairs too."""
    taken, given = _complex_positions(inputs), _complex_positions(outputs)
    if not taken and not given:
        return native

    def call(tensors: tuple[Tensor, ...], parameters: Sequence[int]) -> Sequence[Tensor]:
        arguments = list(tensors)
        for position in taken:
            arguments[position] = torch.view_as_real(arguments[position].resolve_conj())
        results = list(native(tuple(arguments), parameters))
        for position in given:
            view = torch.view_as_complex(results[position])
            # Autograd restricts what may be written to a view that it has not recorded.
            results[position] = view if view.requires_grad else view.detach()
        return results

    return call


def _complex_positions(values: Sequence[object]) -> list[int]:
    return [i for i, v in enumerate(values) if isinstance(v, Slot) and v.meta.dtype.is_complex]
