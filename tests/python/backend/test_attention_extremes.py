"""Infinities and NaNs in attention go where eager sends them."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from harness import check, compile_strictly

import firesteel

INF, NAN = math.inf, math.nan


def later_keys(scores):
    queries, keys = scores.shape[-2:]
    return torch.arange(keys) > torch.arange(queries)[:, None]


def written(hide):
    return lambda q, k, v, hidden: hide(q @ k.mT / 4, hidden).softmax(-1) @ v


WRITTEN = {
    "filled": written(lambda s, hidden: s.masked_fill(hidden, -INF)),
    "finite_filler": written(lambda s, hidden: torch.where(~hidden, s, -1e9)),
    "padding": written(lambda s, hidden: s.masked_fill(hidden[0], -1e4)),
    "added": written(lambda s, hidden: s + torch.where(hidden, -INF, 0.0)),
    "added_and_filled": written(
        lambda s, hidden: (s + torch.where(hidden.flip(0, 1), -INF, 1.0)).masked_fill(hidden, -INF)
    ),
    "causal": written(lambda s, _: s.masked_fill(later_keys(s), -INF)),
    "causal_added": written(lambda s, _: s + torch.where(later_keys(s), -INF, 0.0)),
}
FUSED = {
    "mask": lambda q, k, v, hidden: F.scaled_dot_product_attention(q, k, v, ~hidden),
    "is_causal": lambda q, k, v, _: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "is_causal_narrow": lambda q, k, v, _: F.scaled_dot_product_attention(
        q, k, v[..., :5], is_causal=True
    ),
    "causal_mask": lambda q, k, v, hidden: F.scaled_dot_product_attention(
        q, k, v, ~later_keys(hidden)
    ),
}


def calls(queries, keys, filled):
    """A cache of `filled` keys, with one thing after another made infinite or NaN."""
    hidden = (torch.arange(keys) >= filled).expand(queries, keys).clone()

    def fresh():
        return [torch.randn(1, 2, length, 8) for length in (queries, keys, keys)]

    yield (*fresh(), hidden)
    rows = (slice(filled, None), -1, 1)
    for which, row, number in itertools.product((1, 2), rows, (NAN, INF)):
        tensors = fresh()
        tensors[which][0, 1, row, 3] = number
        yield (*tensors, hidden)
    q, k, v = fresh()
    q[0, 0, -1, 0] = -INF
    yield q, k.abs(), v, hidden
    q, k, v = fresh()
    q[0, 0, 0, 0] = NAN
    yield q, k, v, hidden
    yield (*fresh(), hidden.index_fill(0, torch.tensor(0), True))


@pytest.mark.parametrize("name", WRITTEN)
def test_written_attention_is_one_kernel_with_eagers_answers(name):
    check(WRITTEN[name], *calls(70, 150, 90), graphs=1)
    report = firesteel.explain(WRITTEN[name], *next(calls(70, 150, 90)), runs=1, quiet=True)
    assert sum(kernel.name.startswith("attention") for kernel in report.kernels) == 1


def test_written_attention_of_one_query():
    check(WRITTEN["filled"], *calls(1, 150, 90), graphs=1)


@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.parametrize("name", FUSED)
def test_scaled_dot_product_attention(name, queries):
    check(FUSED[name], *calls(queries, 150, 40), graphs=1)


def test_is_causal_keeps_a_nan_value_from_earlier_blocks():
    q, k, v = torch.randn(3, 1, 1, 600, 8)
    v[0, 0, -1, 0] = NAN
    expected = FUSED["is_causal"](q, k, v, None)
    actual = compile_strictly(FUSED["is_causal"])(q, k, v, None)
    # A panel of queries may straddle the end of eager's block.
    rows = torch.cat([torch.arange(512), torch.arange(576, 600)])
    torch.testing.assert_close(actual[..., rows, :], expected[..., rows, :], equal_nan=True)


@pytest.mark.parametrize("attend", [WRITTEN["filled"], *FUSED.values()], ids=["filled", *FUSED])
def test_gradients(attend):
    compiled = compile_strictly(attend)
    for *tensors, hidden in calls(70, 100, 80):
        # After a score of +infinity, which gradients are NaN differs between eager's own kernels.
        if tensors[1][..., 1, :].isinf().any():
            continue
        leaves = [tensor.requires_grad_() for tensor in tensors]
        result = attend(*leaves, hidden)
        upstream = torch.randn_like(result)
        expected = torch.autograd.grad(result, leaves, upstream)
        actual = torch.autograd.grad(compiled(*leaves, hidden), leaves, upstream)
        for ours, theirs in zip(actual, expected, strict=True):
            # Which of NaN and infinity a sum of infinities gives depends on its order.
            assert torch.equal(ours.isfinite(), theirs.isfinite())
            finite = theirs.isfinite()
            torch.testing.assert_close(ours[finite], theirs[finite], rtol=1e-4, atol=1e-4)
