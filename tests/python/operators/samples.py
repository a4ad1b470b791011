"""Calls from PyTorch's own table of operator tests, in the variants that are held against eager."""

import copy
import gc
import os
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from slices import SLICE, SLICES
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map_only

SCOPE = os.environ.get("FIRESTEEL_CONFORMANCE", "slice")
SEED = int(os.environ.get("FIRESTEEL_TEST_SEED", "0"))
if SCOPE not in ("slice", "all", "exhaustive"):
    raise ValueError(f"FIRESTEEL_CONFORMANCE must be slice, all or exhaustive, not {SCOPE!r}")


# Random entries seed the generator around each call, which Dynamo cannot capture.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

ENTRIES = {entry.full_name: entry for entry in common_methods_invocations.op_db}
gc.freeze()  # Or each full collection would walk the table again.


def _as_leaf(tensor):
    return tensor.detach().requires_grad_(tensor.requires_grad)


class Sample(NamedTuple):
    args: tuple
    kwargs: dict

    def copy(self):
        """With the same strides, offsets and sharing of memory."""
        if any(getattr(x, "grad_fn", None) for x in tree_leaves(self)):
            return tree_map_only(torch.Tensor, _as_leaf, self).copy()
        return copy.deepcopy(self)

    def __str__(self):
        def brief(tensor):
            return f"{tensor.dtype}{list(tensor.shape)}"

        return repr(tree_map_only(torch.Tensor, brief, tuple(self)))


def inputs_of(entry, dtype, requires_grad=False):
    # OpInfo.sample_inputs reads the whole Python stack for each sample, which is slow.
    torch.default_generator.manual_seed(SEED)
    return entry.sample_inputs_func(entry, "cpu", dtype, requires_grad)


def _strided(entry, dtype):
    return [sample.noncontiguous() for sample in inputs_of(entry, dtype)]


def _not_broadcast(entry, dtype):
    return [sample for sample in inputs_of(entry, dtype) if not sample.broadcasts_input]


def _differentiable(entry, dtype):
    return inputs_of(entry, dtype, requires_grad=True)


def _at_kinks(entry, dtype):
    """Small whole numbers, among which are ties, zeros and most bounds."""

    def coarse(tensor):
        if not tensor.requires_grad:
            return tensor
        return (tensor.detach() / 3).round().requires_grad_()

    for sample in _differentiable(entry, dtype):
        sample.input, sample.args = tree_map_only(torch.Tensor, coarse, (sample.input, sample.args))
        yield sample


@dataclass(frozen=True)
class Variant:
    dtype: torch.dtype
    count: int
    """How many of an entry's samples are drawn, unless the run is exhaustive."""
    make: Callable = inputs_of
    dynamic: bool = False
    in_place: bool = False
    autodiff: str = ""
    """The route by which gradients are taken, if they are."""

    def applies_to(self, entry):
        if self.autodiff:
            return entry.supports_autograd and self.dtype in entry.supported_backward_dtypes("cpu")
        has_form = entry.inplace_variant is not None or not self.in_place
        return has_form and self.dtype in entry.supported_dtypes("cpu")

    def function(self, entry):
        return entry.inplace_variant if self.in_place else entry.op


VARIANTS = {
    "float32": Variant(torch.float32, 8),
    "float64": Variant(torch.float64, 2),
    "bfloat16": Variant(torch.bfloat16, 2),
    "int64": Variant(torch.int64, 2),
    "bool": Variant(torch.bool, 2),
    "complex64": Variant(torch.complex64, 2),
    "strided": Variant(torch.float32, 1, _strided),
    "in_place": Variant(torch.float32, 1, _not_broadcast, in_place=True),
    "dynamic": Variant(torch.float32, 1, dynamic=True),
    "gradient": Variant(torch.float32, 4, _differentiable, autodiff="firesteel"),
    "gradient_at_kinks": Variant(torch.float32, 2, _at_kinks, autodiff="firesteel"),
    "complex_gradient": Variant(torch.complex64, 1, _differentiable, autodiff="firesteel"),
    "gradient_by_torch": Variant(torch.float32, 2, _differentiable, autodiff="torch"),
}


def _digest(name, variant):
    return zlib.crc32(f"{SEED} {name} {variant}".encode())


def is_selected(name, variant):
    return SCOPE != "slice" or _digest(name, variant) % SLICES == SLICE


def _some(inputs, count, digest):
    samples = [Sample((sample.input, *sample.args), sample.kwargs) for sample in inputs]
    if SCOPE == "exhaustive":
        return samples
    return random.Random(digest).sample(samples, min(count, len(samples)))


def draw(name, variant_name):
    variant = VARIANTS[variant_name]
    inputs = variant.make(ENTRIES[name], variant.dtype)
    return _some(inputs, variant.count, _digest(name, variant_name))


def draw_many(name, dtype, requires_grad=False):
    """For tests that leave out Dynamo."""
    count = 60 if dtype == torch.float32 else 4
    return _some(inputs_of(ENTRIES[name], dtype, requires_grad), count, _digest(name, dtype))
