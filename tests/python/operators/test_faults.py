"""Data that eager refuses raises the same kind of error, and the next call works."""

import pytest
import torch
import torch.nn.functional as F
from harness import check

TAKING_INDICES = {
    "index": lambda x, i: x[i],
    "index_on_second_axis": lambda x, i: x[:, i],
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:3]),
    "index_fill": lambda x, i: x.index_fill(0, i, 1.5),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "gather": lambda x, i: x.gather(1, i[None]),
    "scatter": lambda x, i: x.scatter(1, i[None], 2.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[None], x, "amax"),
    "take": lambda x, i: x[0].take(i),
    "one_hot": lambda x, i: F.one_hot(i, 5),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:3], i),
    "multi_margin_loss": lambda x, i: F.multi_margin_loss(x[:3], i),
    "result_partly_used": lambda x, i: x[i][:1] * 2,
}


@pytest.mark.parametrize("name", TAKING_INDICES)
def test_an_index_out_of_range_raises(name):
    x = torch.randn(5, 5)
    indices = [[0, 4, 2], [0, 5, 2], [1, -1, 0], [1, 2, -6], [3, 1, 2**40], [3, 1, 0]]
    check(TAKING_INDICES[name], *[(x, torch.tensor(i)) for i in indices], graphs=1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
@pytest.mark.parametrize(
    "divide",
    [torch.remainder, torch.fmod, torch.floor_divide, lambda a, b: a.div(b, rounding_mode="trunc")],
    ids=["remainder", "fmod", "floor", "trunc"],
)
def test_an_integer_division_by_zero_raises(divide, dtype):
    a, b = torch.arange(-9, 10).to(dtype), torch.tensor([5, -3] * 9 + [7]).to(dtype)
    last_is_zero = b.index_fill(0, torch.tensor([18]), 0)
    check(lambda a, b: divide(a, b), (a, b), (a, last_is_zero), (a, b), graphs=1)


def test_a_probability_out_of_range_raises():
    good, target = torch.rand(7), torch.rand(7)
    calls = [(x, target) for x in (good, good + 1, good - 1, good)]
    check(lambda x, y: F.binary_cross_entropy(x, y), *calls, graphs=1)


def test_falling_offsets_of_bags_raise():
    """Eager notices them in some of its kernels only."""
    bags = torch.compile(F.embedding_bag, backend="firesteel", options={"fallback": False})
    ids, rows, rising = torch.arange(6), torch.randn(6, 4), torch.tensor([0, 2, 2, 5])
    with pytest.raises(RuntimeError, match="offsets must not fall"):
        bags(ids, rows, torch.tensor([0, 4, 2, 5]))
    torch.testing.assert_close(bags(ids, rows, rising), F.embedding_bag(ids, rows, rising))
