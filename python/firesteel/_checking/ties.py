"""Eager's sorting operators, with the choice among equal elements that a stable sort makes.

PyTorch leaves that choice open, so a check against eager has to settle it as compiled code does.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

Pair = tuple[Tensor, Tensor]


def _sort(x: Tensor, dim: int = -1, descending: bool = False, **_: object) -> Pair:
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def _argsort(*args: Any, **kwargs: Any) -> Tensor:
    return _sort(*args, **kwargs)[1]


def _top(x: Tensor, k: int, dim: int = -1, largest: bool = True, *_: object, **__: object) -> Pair:
    values, order = _sort(x, dim, largest)
    return values.narrow(dim, 0, k), order.narrow(dim, 0, k)


def _pick(x: Tensor, dim: int, keepdim: bool, place: Tensor) -> Pair:
    """`place` is the position in sorted order, with size 1 along `dim`."""
    values, order = (part.gather(dim, place) for part in _sort(x, dim))
    return (values, order) if keepdim else (values.squeeze(dim), order.squeeze(dim))


def _kth(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    return _pick(x, dim, keepdim, torch.full_like(x.narrow(dim, 0, 1), k - 1, dtype=torch.int64))


def _median(x: Tensor, dim: int, keepdim: bool = False, *, skips_nan: bool) -> Pair:
    numbers = (~x.isnan()).sum(dim, keepdim=True)  # NaNs sort after them.
    middle = (numbers - 1).clamp_min(0) // 2
    return _pick(x, dim, keepdim, middle.where(skips_nan | (numbers == x.size(dim)), numbers))


def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    at_most = (x <= x.mode(dim, keepdim=True).values).sum(dim, keepdim=True)
    return _pick(x, dim, keepdim, (at_most - 1).clamp_min(0))


STABLE: dict[object, Callable[..., Any]] = {
    aten.sort.default: _sort,
    aten.sort.stable: _sort,
    aten.argsort.default: _argsort,
    aten.argsort.stable: _argsort,
    aten.topk.default: _top,
    aten.kthvalue.default: _kth,
    aten.median.dim: functools.partial(_median, skips_nan=False),
    aten.nanmedian.dim: functools.partial(_median, skips_nan=True),
    aten.mode.default: _mode,
}
"""Each takes its operator's arguments, for a tensor that has an axis."""
