"""A result that is zero has eager's sign."""

import pytest
import torch
import torch.nn.functional as F
from harness import compile_strictly


def of_zeros(x):
    scalar = x[0, 0]
    return {
        "sum": x.sum(1),
        "sum of all": x[:1].sum(),
        "sum of a scalar": scalar.sum(),
        "mean": x.mean(1),
        "mean of a scalar": scalar.mean(),
        "nansum": x.nansum(1),
        "cumsum": x.cumsum(1),
        "cumsum of a scalar": scalar.cumsum(0),
        "prod": x.prod(1),
        "dot": x[0] @ torch.ones_like(x[0]),
        # Larger products go to BLAS in eager, which may keep the sign of a lone term.
        "bmm": x[None, :3] @ torch.ones_like(x[:3].T)[None],
        "outer sum": (x[:, None] * torch.ones_like(x)).sum(2),
        "trace": x.trace(),
        "plus zero": x + 0,
        "minus zero": x - 0,
        "zero minus": 0 - x.abs(),
        "times one": x * 1,
        "negated": -x.abs(),
        "amax": x.amax(1),
        "relu": x.relu(),
        "clamp": x.clamp(0, 6),
        "padded": F.pad(x, (1, 1)),
        "padded with minus zero": F.pad(x.abs(), (1, 1), value=-0.0),
        "average pool": F.avg_pool1d(x, 1),
        "adaptive pool": F.adaptive_avg_pool1d(x, 1),
        "max pool": F.max_pool1d(x, 1),
        "index add": torch.zeros_like(x).index_add(0, torch.tensor([1]), x[:1]),
    }


@pytest.mark.parametrize(("length", "dtype"), [(1, torch.float32), (3, torch.float64)])
def test_operators_on_negative_zeros(length, dtype):
    x = torch.full((20, length), -0.0, dtype=dtype)
    actual, expected = compile_strictly(of_zeros)(x), of_zeros(x)
    assert all((result == 0).all() for result in actual.values())
    differing = [
        name
        for name in expected
        if not torch.equal(actual[name].signbit(), expected[name].signbit())
    ]
    assert not differing
