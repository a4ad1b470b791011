"""Makes the sparse gradient of an embedding's table from what a backward graph gives for it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Paddings = Mapping[int, int | None]
"""For the position of each input in Wanted.tables, the row that gets no gradient."""


class Table(NamedTuple):
    shape: torch.Size
    padding: int | None

    def gradient(self, rows: Tensor, values: Tensor) -> Tensor:
        """Not coalesced, as eager's is not."""
        if self.padding is not None:
            kept = rows[0] != (self.padding + self.shape[0] if self.padding < 0 else self.padding)
            rows, values = rows[:, kept], values[kept]
        return torch.sparse_coo_tensor(rows, values, self.shape, check_invariants=False)


def by_input(
    owners: Sequence[int], results: Sequence[Tensor], tables: Mapping[int, Table]
) -> dict[int, Tensor]:
    """`owners` has the input of each result. A table has two: its rows, and then their values."""
    gradients: dict[int, Tensor] = {}
    for owner, result in zip(owners, results, strict=True):
        is_values = owner in gradients
        gradients[owner] = tables[owner].gradient(gradients[owner], result) if is_values else result
    return gradients
