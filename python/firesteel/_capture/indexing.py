"""x[index] as operators. PyTorch's own translation drops a slice that is whole at today's sizes."""

from typing import Any

import torch

aten = torch.ops.aten


def is_translatable(tensor: torch.Tensor, index: Any) -> bool:
    items = _items(index)
    axes = [item for item in items if item is not None and item is not ...]
    return (
        sum(map(_axes_taken, axes)) <= tensor.dim()
        and sum(item is ... for item in items) <= 1
        and all(map(_is_plain, axes))
    )


def get_item(tensor: torch.Tensor, index: Any) -> Any:
    view, indices = _apply_basic(tensor, index)
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(view) if view is tensor else view


def set_item(tensor: torch.Tensor, index: Any, value: Any) -> None:
    view, indices = _apply_basic(tensor, index)
    if not isinstance(value, torch.Tensor):
        value = aten.scalar_tensor.default(value, dtype=tensor.dtype, device=tensor.device)
    while value.dim() > view.dim() and value.size(0) == 1:
        value = aten.select.int(value, 0, 0)
    if indices:
        aten.index_put_.default(view, indices, value)
    else:
        aten.copy_.default(view, value)


def _items(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _is_integer(item: Any) -> bool:
    return isinstance(item, int) and not isinstance(item, bool)


def _axes_taken(item: Any) -> int:
    if isinstance(item, torch.Tensor) and item.dtype is torch.bool:
        return item.dim()
    return int(item is not None and item is not ...)


def _is_plain(item: Any) -> bool:
    if isinstance(item, slice):
        return all(end is None or _is_integer(end) for end in (item.start, item.stop, item.step))
    if isinstance(item, torch.Tensor):
        return item.dim() > 0 and item.dtype in (torch.bool, torch.int32, torch.int64)
    if isinstance(item, list):
        return bool(item) and all(type(position) is int for position in item)
    return _is_integer(item)


def _apply_basic(tensor: torch.Tensor, index: Any) -> tuple[Any, list[torch.Tensor | None]]:
    """The view that integers, slices and None give, and the tensors that then index its axes."""
    items, view, axis, indexed = _items(index), tensor, 0, 0
    indices: list[torch.Tensor | None] = []
    for item in items:
        if item is ...:
            axis += tensor.dim() - sum(map(_axes_taken, items))
            continue
        if item is None:
            view = aten.unsqueeze.default(view, axis)
        elif isinstance(item, slice):
            if (item.start, item.stop, item.step) != (None, None, None):
                step = 1 if item.step is None else item.step
                view = aten.slice.Tensor(view, axis, item.start, item.stop, step)
        elif _is_integer(item):
            view = aten.select.int(view, axis, item)
            continue
        else:
            indices += [None] * (axis - indexed)
            indices.append(torch.tensor(item) if isinstance(item, list) else item)
            axis = indexed = axis + _axes_taken(item)
            continue
        axis += 1
    return view, indices
