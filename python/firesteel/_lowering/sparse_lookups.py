"""Embeddings whose table is to get a sparse gradient.

Each such lookup reads its table through an input of its own. That input's gradient is just the rows
that were looked up, and autograd adds it to the table's other gradients, as it does in eager.
"""

from dataclasses import replace

import torch

from firesteel._tracing.operator_facts import argument_of
from firesteel._tracing.tape import Call, HostCall, Slot, slots_in

_MAXIMUM = 2  # Among the modes of embedding_bag.


def asks_for_sparse_gradient(call: Call) -> bool:
    return not call.bodies and any(argument_of(call, name) for name in ("sparse", "sparse_grad"))


def can_give_rows(call: Call) -> bool:
    """Whether it is such a lookup, provided that its table is an argument of the graph."""
    return (
        bool(argument_of(call, "sparse"))
        and not argument_of(call, "scale_grad_by_freq")  # Eager's backward pass refuses that.
        and argument_of(call, "mode") != _MAXIMUM
        and isinstance(argument_of(call, "padding_idx"), int | None)
        and call.reads[0].meta.dtype.is_floating_point
    )


def padding_of(call: Call) -> int | None:
    """The row that gets no gradient. A negative one counts from the end."""
    padding: int | None = argument_of(call, "padding_idx")
    counts_from_end = call.operator is torch.ops.aten.embedding_bag.padding_idx
    return padding if padding is None or padding >= 0 or counts_from_end else None


def with_own_table(call: Call) -> tuple[HostCall, Call]:
    """A call that gives the table another slot, and the lookup in that."""
    table = call.reads[0]
    own = Slot(table.meta, table.storage)
    args = (own, *call.args[1:])
    lookup = replace(call, args=args, reads=slots_in((args, call.kwargs)))
    return HostCall(_same, (table,), {}, own, only_reads=True), lookup


def _same(table: torch.Tensor) -> torch.Tensor:
    return table
