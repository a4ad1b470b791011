"""Symbolic shapes and strides for real tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from firesteel import _core
from firesteel._capture.sizes import Sizes, as_integer, size_of
from firesteel._core import Size
from firesteel._tracing.metadata import DTYPES
from firesteel._tracing.tape import CPU, Meta


class Predicted(NamedTuple):
    """What the operator table says of one result."""

    dtype: _core.DType
    shape: list[Size]
    layout: tuple[list[Size], Size] | None
    """The strides and the offset, if they are known."""
    base: int | None
    """The position, among the call's tensors, of the one that it is a view of."""


def describe_input(meta: Meta, varies: Sequence[bool], sizes: Sizes) -> Meta:
    """`varies` says which of the sizes, and then of the strides, have to be symbols."""
    numbers: list[int] = [*meta.shape, *meta.strides]  # type: ignore[list-item]
    rank = len(meta.shape)
    shape = [sizes.symbol_for(n) if varies[i] else Size(n) for i, n in enumerate(numbers[:rank])]
    strides = [Size(stride) for stride in numbers[rank:]]
    spans = {0: Size(0), 1: Size(1)}  # What the axes so far cover, by its value.
    for axis in sorted(range(rank), key=lambda axis: strides[axis].hint):
        value = strides[axis].hint
        if value in spans:
            strides[axis] = spans[value]
        elif shape[axis].hint > 1 and varies[rank + axis]:
            strides[axis] = sizes.symbol_for(value)
        if shape[axis].hint > 1:
            spans.setdefault(value * shape[axis].hint, strides[axis] * shape[axis])
    return meta._replace(
        shape=tuple(map(as_integer, shape)), strides=tuple(map(as_integer, strides))
    )


def agrees(predicted: Predicted, tensor: torch.Tensor) -> bool:
    """Whether the operator table's result is the real one at today's sizes."""
    return predicted.dtype == DTYPES.get(tensor.dtype) and [
        size.hint for size in predicted.shape
    ] == list(tensor.shape)


def describe_result(
    predicted: Predicted, tensor: torch.Tensor, base: Meta | None, sizes: Sizes
) -> Meta | None:
    """The table's shape with eager's strides. None if those cannot be told for other sizes."""
    shape = [
        Size(sizes.fix(size)) if size.hint < 2 and not size.is_found else size
        for size in predicted.shape
    ]
    if base is None:
        layout = _dense_strides(shape, tensor.stride()), Size(0)
        extent = Size(tensor.dtype.itemsize)
        for size in shape:
            extent *= size
        storage_bytes = as_integer(extent)
    elif predicted.layout is None:
        return None
    else:
        layout, storage_bytes = predicted.layout, base.storage_bytes
    strides, offset = layout
    pairs = zip(strides, tensor.stride(), tensor.shape, strict=True)
    if tensor.numel() > 0 and any(ours.hint != real and size > 1 for ours, real, size in pairs):
        return None
    return Meta(
        tensor.dtype,
        tuple(map(as_integer, shape)),
        tuple(map(as_integer, strides)),
        as_integer(offset),
        storage_bytes,
        "",
        CPU if tensor.is_cpu else tensor.device,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def contiguous_twin(meta: Meta) -> Meta:
    shape = list(map(size_of, meta.shape))
    strides = _dense_strides(shape, range(len(shape), 0, -1))
    return meta._replace(strides=tuple(map(as_integer, strides)), offset=0)


def _dense_strides(shape: list[Size], real: Sequence[int]) -> list[Size]:
    strides, covered = [Size(1)] * len(shape), Size(1)
    # An empty tensor may have a stride of 0.
    for axis in sorted(range(len(shape)), key=lambda i: (max(real[i], 1), shape[i].hint, -i)):
        strides[axis] = covered
        covered *= shape[axis] if shape[axis].is_found else shape[axis].max(Size(1))
    return strides
