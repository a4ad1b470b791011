"""Writes to arguments, buffers and views."""

import copy

import pytest
import torch
from harness import Activity, assert_same, check, check_call, compile_strictly
from torch import nn


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_through_views_reach_the_argument(dynamic):
    def function(x, y):
        before = x.sum()
        x[1].mul_(3)
        x.t()[2:4] += y
        x.diagonal().zero_()
        x.view(-1)[::5] = 7
        return before, x.sum(0), x[0]

    check(function, (torch.randn(4, 6), torch.randn(4)), dynamic=dynamic)


def test_a_write_leaves_the_gaps_of_a_strided_argument_alone():
    check(lambda x: x.add_(1), (torch.randn(8, 9)[1:7:2, 2:8],))


def test_a_graph_that_only_writes():
    def function(x, y):
        x.copy_(y * 2)
        y.zero_()

    check(function, (torch.randn(5), torch.randn(5)))


def test_arguments_trade_values():
    def function(x, y):
        kept = x.clone()
        x.copy_(y.flip(0))
        y.copy_(kept.roll(1))

    check(function, (torch.randn(37), torch.randn(37)))


def test_a_write_that_reads_its_own_target_elsewhere():
    def function(x):
        x.copy_(x.t() + x.flip(0))
        x[1:] = x[:-1].clone()

    check(function, (torch.randn(33, 33),))


def test_a_view_taken_earlier_sees_a_later_write():
    def function(x):
        y = x + 1
        row, copied = y[0], y[0].clone()
        y.neg_()
        return row * 2, copied

    check(function, (torch.randn(3, 4),))


def test_reshape_is_a_view_or_a_copy_as_in_eager():
    def function(x):
        x.reshape(-1).add_(1)
        x.contiguous().mul_(2)
        x.to(torch.float32).sub_(3)
        return x + 0

    check(function, (torch.randn(3, 4),), (torch.randn(4, 3).t(),))


def test_out_arguments():
    def function(x, target):
        grown = torch.empty(0)
        torch.mul(x, 2, out=target)
        torch.add(x, target, out=grown)
        return grown

    check(function, (torch.randn(3, 4), torch.empty(3, 4)), fullgraph=False)


def test_in_place_changes_of_shape():
    def function(x):
        y = x + 1
        y.t_().unsqueeze_(0)
        y[0, 1] = 5
        return y.squeeze_(0), y.sum(0)

    check(function, (torch.randn(3, 4),))


def test_an_argument_that_is_given_other_memory():
    def function(x, y):
        doubled = y * 2
        x.data = doubled
        doubled.add_(1)
        return x + 1

    activity, args = Activity(), (torch.randn(4), torch.randn(4))
    with pytest.warns(UserWarning, match="other memory"):
        check_call(function, torch.compile(function, backend="firesteel"), args)
    assert activity.graphs == 1


def test_a_cache_is_updated_where_it_lies():
    def function(cache, position, entry):
        cache.index_copy_(1, position, entry)
        return cache.sum(1)

    cache = torch.zeros(2, 16, 8)
    address = cache.data_ptr()
    calls = [(cache, torch.tensor([step]), torch.randn(2, 1, 8)) for step in range(4)]
    check(function, *calls, graphs=1)
    assert cache.data_ptr() == address


def test_a_write_moves_the_version_counter():
    activity = Activity()
    weight, x = torch.randn(4, requires_grad=True), torch.randn(4)
    loss = (weight * x).sum()
    compile_strictly(lambda t: t.add_(1))(x)
    assert activity.native_calls == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("freeze", [False, True])
def test_buffers_are_updated(freeze):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(3)
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x.sum(0)
            return self.norm(x) + self.total

    activity = Activity()
    ours = Counter()
    theirs, compiled = copy.deepcopy(ours), compile_strictly(ours, freeze=freeze)
    with torch.no_grad():
        for _ in range(3):
            x = torch.randn(6, 3)
            assert_same(compiled(x), theirs(x))
    assert_same(dict(ours.state_dict()), dict(theirs.state_dict()))
    assert activity.native_calls == 3


def subtract_then_read(target, other):
    target -= 4
    return other + target


@pytest.mark.parametrize("order", ["overlap first", "overlap later"])
def test_a_written_argument_overlaps_another(order):
    data = torch.randn(20)
    calls = [(data[2:10], data[6:14]), (torch.randn(8), torch.randn(8))]
    if order == "overlap later":
        calls.reverse()
    check(subtract_then_read, *calls, fallbacks={"overlapping arguments"})


def test_overlap_is_seen_without_a_common_storage():
    data = torch.arange(12.0).numpy()
    compiled = torch.compile(subtract_then_read, backend="firesteel")
    activity = Activity()
    compiled(torch.randn(8), torch.randn(8))
    with pytest.warns(UserWarning, match="overlapping arguments"):
        result = compiled(torch.from_numpy(data[:8]), torch.from_numpy(data[4:]))
    assert result.tolist() == [-4, -2, 0, 2, 8, 10, 12, 14]
    assert activity.native_calls == 1


def test_an_argument_that_is_written_overlaps_a_weight():
    layer = nn.Linear(4, 4).requires_grad_(False)

    def function(x):
        x.mul_(2)
        return layer(x)

    compiled = torch.compile(function, backend="firesteel")
    activity = Activity()
    check_call(function, compiled, (torch.randn(4),))
    with pytest.warns(UserWarning, match="overlapping arguments"):
        result = compiled(layer.weight[1])
    assert_same(result, layer(layer.weight[1]))
    assert activity.native_calls == 1


def test_disjoint_parts_of_one_storage_stay_compiled():
    data = torch.randn(16)
    check(subtract_then_read, (data[:8], data[8:]))


def test_the_same_tensor_twice():
    x = torch.randn(8)
    check(subtract_then_read, (torch.randn(8), torch.randn(8)), (x, x))


def test_arguments_that_are_only_read_may_overlap():
    data = torch.randn(12)
    check(lambda a, b: a * b, (data[:8], data[4:]))
