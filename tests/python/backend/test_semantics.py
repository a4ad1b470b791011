"""Corners of eager's semantics that tensor compilers are known to get wrong."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from harness import Activity, check, compile_strictly
from training_harness import check_gradients, leaf, on_both_routes

INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.float32])
def test_the_signs_of_quotients_and_remainders(dtype):
    def function(a, b):
        rounded = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]
        return *rounded, a.remainder(b), a.fmod(b), a % 8, a % -8, a // -2, a // 4, 17 % b, -17 // b

    pairs = torch.tensor(list(itertools.product(range(-20, 21), (-7, -2, -1, 1, 4, 6))))
    check(function, tuple(column.to(dtype) for column in pairs.t()))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_in_every_position(dtype):
    def function(x, y):
        limited = x.relu(), F.hardtanh(x), y.clamp(min=x), y.clamp(max=x), x.clamp(max=0.5)
        extremes = torch.maximum(y, x), torch.minimum(x, y), torch.fmax(x, y), x.cummax(1).values
        reduced = x.amin(0), x.max(1), x.argmin(1), x.argmax(), F.max_pool1d(x, 3), x.sort(1).values
        return limited, extremes, reduced, x != x, x * 0, x - x

    x = torch.randn(35, 35).to(dtype)
    x.diagonal().fill_(math.nan)
    x[3, 20], x[9, 2] = math.inf, -math.inf
    check(function, (x, torch.randn(35, 35).to(dtype)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16, torch.float32])
def test_ties_go_to_the_first_index(dtype):
    def function(x):
        pooled = F.max_pool2d(x.float(), 3, 2, return_indices=True)
        ordered = x.sort(stable=True, dim=2, descending=True)
        return x.argmax(2), x.argmin(1), x.max(0), x.min(2), x.mT.argmin(), pooled, ordered

    torch.set_num_threads(3)
    check(function, (torch.randint(2, (5, 70, 301)).to(dtype),))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_narrow_integers_wrap_at_every_step(dtype):
    def function(a, b):
        widened = (a * b).double(), (a - b).long(), (-a).int(), (a << 3).int(), a.abs().float()
        return widened, (a + b) // 2, (a + 100) > b, (a * a).sum(), ((a > 0) + (b > 0)).sum()

    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min, limits.max + 1, (2, 77), dtype=dtype)
    a[:2] = torch.tensor([limits.min, limits.max])
    check(function, (a, b), (a[1], b[1]))


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16, torch.float32, torch.int32])
def test_a_cast_there_and_back_is_no_identity(narrow):
    def function(x):
        return x.to(narrow).to(x.dtype), x.t().to(narrow).double().amax(0)

    x = torch.randn(9, 21).double() * 1000
    check(function, (x if narrow == torch.float32 else x.float(),), tolerance=0)


@pytest.mark.parametrize("shape", [(6_000_000,), (3_000_000, 2), (3, 2_000_000)])
def test_long_sums_do_not_drift(shape):
    def function(x):
        axis = shape.index(max(shape))
        return x.sum(axis), x.mean(axis), x.var(axis), x.norm(dim=axis)

    activity, x = Activity(), 100.1 + torch.rand(shape)
    for ours, exact in zip(compile_strictly(function)(x), function(x.double()), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=2e-5, atol=0)
    assert activity.native_calls == 1


def masked_attention(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask)


def masks_with_empty_rows():
    visible = torch.rand(2, 1, 9, 70) > 0.5
    visible[0, :, 4] = visible[1, :, :3] = False
    visible[0, :, 5, :64] = False
    return visible, torch.randn(visible.shape).where(visible, -math.inf)


def test_a_query_that_sees_no_key():
    q, k, v = (torch.randn(2, 3, length, 16) for length in (9, 70, 70))
    check(masked_attention, *[(q, k, v, mask) for mask in masks_with_empty_rows()])


@on_both_routes
def test_the_gradient_of_a_query_that_sees_no_key(autodiff):
    calls = [(*(leaf(2, 3, n, 16) for n in (9, 70, 70)), mask) for mask in masks_with_empty_rows()]
    check_gradients(masked_attention, *calls, autodiff=autodiff)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("factor", [(1.1, 2.3), (2.1, 1.05), (0.7, 1.12), 1.5])
def test_nearest_resizing_by_factors_that_round(factor, mode):
    def function(x):
        return F.interpolate(x, scale_factor=factor, mode=mode)

    last = torch.randn(1, 8, 7, 6).contiguous(memory_format=torch.channels_last)
    check(function, (torch.randn(2, 2, 7, 6),), (last,), dynamic=False)


def transposed_convolutions(x, w):
    return [
        F.conv_transpose2d(x, w, None, stride, padding, extra, groups, dilation)
        for stride, padding, extra, groups, dilation in [
            (1, 0, 1, 1, 2),
            (2, 3, 3, 3, 4),
            ((3, 1), (0, 2), (2, 2), 6, (1, 3)),
        ]
    ]


def test_output_padding_beyond_the_stride():
    check(transposed_convolutions, (torch.randn(2, 6, 4, 5), torch.randn(6, 2, 3, 2)))


@on_both_routes
def test_the_gradient_with_output_padding_beyond_the_stride(autodiff):
    call = leaf(2, 6, 4, 5), leaf(6, 2, 3, 2)
    check_gradients(transposed_convolutions, call, autodiff=autodiff)


def test_deterministic_mode_fills_empty_tensors():
    def function(x):
        partly = x.new_empty(2, 3)
        partly[0] = x
        others = [torch.empty(2, dtype=dtype) for dtype in (torch.int16, torch.bool, torch.half)]
        return torch.empty_like(x), partly, torch.empty_strided((2, 2), (1, 2)) + 1, others

    torch.use_deterministic_algorithms(True)
    try:
        check(function, (torch.randn(3),))
    finally:
        torch.use_deterministic_algorithms(False)
