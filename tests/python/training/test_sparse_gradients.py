"""Embeddings with `sparse=True` get eager's sparse gradients, in time that ignores their size."""

import pytest
import torch
import torch.nn.functional as F
from harness import compile_strictly
from training_harness import TrainingActivity, assert_close, leaf

import firesteel

ROWS = 9


def bags(count):
    """Indices, and offsets among them of five bags, of which the second is empty."""
    return torch.randint(ROWS, (count,)), torch.tensor([0, 2, 2, 3, count - 2])


def assert_same_gradients(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours is None) == (theirs is None)
        if theirs is not None:
            assert ours.layout == theirs.layout
            # Sparse optimisers move each row that is listed, even if its gradient is zero.
            assert_close(*[g.coalesce() if g.is_sparse else g for g in (ours, theirs)])


def gradients(function, args):
    result = function(*args)
    first = result[0] if isinstance(result, tuple) else result
    tracked = [arg for arg in args if arg.requires_grad]
    return first, *torch.autograd.grad(first.sin().sum(), tracked, allow_unused=True)


def check(function, *calls, compiler=compile_strictly, graphs=1, **settings):
    activity, compiled = TrainingActivity(), compiler(function, **settings)
    for args in calls:
        assert_same_gradients(gradients(compiled, args), gradients(function, args))
    assert activity.native_calls >= 2 * len(calls)
    assert (activity.route, activity.fallbacks, activity.graphs) == ("firesteel", set(), graphs)


def captured(function, **settings):
    return firesteel.compile(function, fallback=False, fullgraph=True, **settings)


@pytest.mark.parametrize("compiler", [compile_strictly, captured])
def test_one_compile_serves_bags_of_any_length(compiler):
    def function(table, indices, offsets):
        return F.embedding_bag(indices, table, offsets, mode="sum", sparse=True)

    table = leaf(ROWS, 55)
    check(function, *[(table, *bags(n)) for n in (7, 8, 40)], compiler=compiler, dynamic=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "mean", "padding_idx": -2},
        {"mode": "sum", "padding_idx": 0},
        {"mode": "sum", "include_last_offset": True},
    ],
)
def test_bags(settings):
    def function(table, indices, offsets, factors):
        factors = factors if settings["mode"] == "sum" else None
        return F.embedding_bag(
            indices, table, offsets, sparse=True, per_sample_weights=factors, **settings
        )

    indices, offsets = bags(30)
    offsets[-1] = 30
    check(function, (leaf(ROWS, 4), indices.int(), offsets.int(), leaf(30)), compiler=captured)


@pytest.mark.parametrize("shape", [(1,), (0,), (4, 6)])
@pytest.mark.parametrize("width", [1, 3])
def test_lookups_of_any_shape(shape, width):
    def function(table, indices):
        return F.embedding(indices, table, padding_idx=2, sparse=True) * 2

    check(function, (leaf(ROWS, width), torch.randint(4, shape)), compiler=captured)


def test_a_table_of_16_bits():
    table, indices = leaf(ROWS, 4, dtype=torch.bfloat16), torch.tensor([[3, 1], [0, 5]])
    check(lambda t, i: F.embedding(i, t, sparse=True), (table, indices), compiler=captured)


def shared(table, indices):
    return F.embedding(indices, table, sparse=True) * F.embedding(indices // 2, table, sparse=True)


def tied(table, indices):
    return F.embedding(indices, table, sparse=True) @ table.t()


def only_looked_at(table, indices):
    return F.embedding(indices, table, sparse=True) * table.detach().sum() + table.new_ones(1)


def with_an_unused_output(table, indices):
    other = F.embedding(indices + 4, table, sparse=True)
    return F.embedding(indices, table, sparse=True) * 2, other, table * 2


@pytest.mark.parametrize("function", [shared, tied, only_looked_at, with_an_unused_output])
def test_a_table_with_other_uses(function):
    check(function, (leaf(ROWS, 4), torch.tensor([3, 1, 3])), compiler=captured)


def test_lengths_that_the_call_finds():
    def function(first, second, values, lengths):
        parts = values.split(lengths.sum(1).tolist())
        starts = lengths.cumsum(1) - lengths
        pooled = zip(parts, (first, second), starts, strict=True)
        return torch.cat([F.embedding_bag(*args, mode="sum", sparse=True) for args in pooled], 1)

    tables, values = (leaf(ROWS, 4), leaf(ROWS, 3)), torch.randint(ROWS, (8,))
    lengths = torch.tensor([[[1, 2], [0, 5]], [[0, 0], [7, 1]], [[4, 3], [1, 0]]])
    check(function, *[(*tables, values, each) for each in lengths])


def test_a_second_derivative():
    def penalty(function):
        result = function(table, scale)
        slopes = torch.autograd.grad(result.sin().sum(), [scale, table], create_graph=True)
        return slopes[1].detach(), *torch.autograd.grad(slopes[0].square().sum(), [table, scale])

    def function(table, scale):
        return F.embedding(indices, table, sparse=True) * scale

    table, scale, indices = leaf(ROWS, 4), leaf(4), torch.tensor([3, 1, 3])
    assert_same_gradients(penalty(captured(function)), penalty(function))


def test_the_option_check():
    compiled = firesteel.compile(shared, check=True, fullgraph=True)
    args = leaf(ROWS, 4), torch.tensor([3, 1, 3])
    assert_same_gradients(gradients(compiled, args), gradients(shared, args))


def pooled(table, indices):
    return F.embedding_bag(indices[None], table, mode="sum", sparse=True)


def computed_table(table, indices):
    return pooled(table * 2, indices)


def gathered(table, indices):
    return table.gather(1, indices[None], sparse_grad=True)


def renormed(table, indices):
    return F.embedding_bag(indices[None], table, mode="sum", sparse=True, max_norm=1)


@pytest.mark.filterwarnings("ignore:Firesteel falls back")
@pytest.mark.parametrize(
    ("function", "autodiff"),
    [
        (computed_table, "firesteel"),
        (gathered, "firesteel"),
        (renormed, "firesteel"),
        (shared, "torch"),
        (pooled, "torch"),
    ],
)
def test_other_sparse_gradients_stay_sparse(function, autodiff):
    args = leaf(ROWS, 4), torch.tensor([3, 1, 3])
    compiled = compile_strictly(function, fallback=True, autodiff=autodiff)
    assert_same_gradients(gradients(compiled, args), gradients(function, args))


@pytest.mark.parametrize(
    "optimiser", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam]
)
def test_pytorchs_optimisers_reach_eagers_weights(optimiser):
    def train(compiler):
        torch.manual_seed(0)
        model = torch.nn.EmbeddingBag(ROWS, 4, sparse=True, padding_idx=1)
        steps, compiled = optimiser(model.parameters(), lr=0.1), compiler(model)
        for _ in range(3):
            steps.zero_grad()
            for _ in range(2):
                compiled(*bags(7)).square().sum().backward()
            steps.step()
        return model.weight

    assert_close(train(captured), train(lambda model: model))


def test_no_work_or_memory_follows_the_size_of_the_table():
    # All its rows are one, so a dense gradient, of 2^44 bytes, could not even be allocated.
    table = torch.randn(1, 4).expand(2**40, 4).requires_grad_()
    indices = torch.tensor([[2**39, 5], [7, 2**40 - 1]])
    compiled = compile_strictly(
        lambda: F.embedding_bag(indices, table, mode="sum", sparse=True).sum()
    )
    [gradient] = torch.autograd.grad(compiled(), table)
    assert gradient.coalesce().indices().tolist() == [sorted(indices.flatten().tolist())]
    assert_close(gradient.coalesce().values(), torch.ones(4, 4))


def test_bad_bags_raise_and_the_next_call_works():
    table, (indices, offsets) = torch.randn(ROWS, 40), bags(8)
    compiled = compile_strictly(lambda i, o: F.embedding_bag(i, table, o, mode="sum"))
    for bad in (
        (indices + 2**40, offsets),
        (indices - ROWS, offsets),
        (indices, offsets * 2**40),
        (indices, torch.tensor([0, 5, 2, 3, 6])),
    ):
        with pytest.raises(RuntimeError):
            compiled(*bad)
    assert_close(compiled(indices, offsets), F.embedding_bag(indices, table, offsets, mode="sum"))
