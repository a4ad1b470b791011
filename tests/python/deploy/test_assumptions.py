"""What export or the operator table took for granted holds on each call, or the call is refused."""

import pytest
import torch
import torch.nn.functional as F
from exporting import Function, assert_same, check, command, save
from harness import needs_torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree

import firesteel

ROWS = ({0: Dim("rows")},)
writes_in_a_branch = needs_torch("2.12", "export refuses a branch that writes")


def write_to_reshape(x):
    y = x * 1
    y.t().reshape(-1).add_(1)
    return y


def write_to_base(x):
    y = x * 1
    flat = y.t().flatten()
    y.add_(1)
    return flat


def write_to_copy_of_copy(x):
    y = x * 1
    y.t().contiguous().t().contiguous().mul_(2)
    return y


def write_to_input(x):
    x.t().contiguous().zero_()
    return x.new_zeros(())


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x: x[:, :1].squeeze().dim() * x, 1),
        (lambda x: x.squeeze(0).softmax(0), 1),
        (write_to_reshape, 1),
        (write_to_base, 1),
        (write_to_copy_of_copy, 1),
        (write_to_input, 1),
        (lambda x: x.amax(0), 0),
        (lambda x: x.view(x.shape[0], -1), 0),
    ],
)
def test_a_size_that_changes_an_operators_meaning_is_refused(tmp_path, function, size):
    program = check(tmp_path, function, (torch.randn(4, 3),), (torch.randn(2, 3),), sizes=ROWS)
    with pytest.raises(ValueError, match=r"condition (of|that) aten\.\w+\.\w+ at \w+\.py:\d+"):
        program(torch.ones(size, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 1).t().reshape(-1).relu_(),
        lambda x: (x * 1).t().contiguous().add_(1) + x.t(),
        lambda x: (y := x * 1, y.reshape(-1).add_(1))[0],
        lambda x: (y := F.pad(x, (1, 1)), y.flatten().add_(1), y.contiguous().mul_(2))[0],
        lambda x: (y := x[:, None] * x[:, :, None], y.diagonal(0, 1, 2).reshape(-1, 3, 1).zero_())[
            0
        ],
    ],
)
def test_a_write_that_cannot_tell_a_view_from_a_copy_runs_at_every_size(tmp_path, function):
    check(tmp_path, function, *[(torch.randn(n, 3),) for n in (4, 2, 1, 0)], sizes=ROWS)


def test_an_empty_batch_does_not_spoil_running_statistics(tmp_path):
    module = Function(
        lambda self, x: (self.norm(x), self.norm.running_mean.clone()), norm=nn.BatchNorm1d(3)
    )
    x = torch.randn(4, 3, 2)
    program = firesteel.load(save(tmp_path / "model.pt2", module, (x,), sizes=ROWS))
    with pytest.raises(ValueError, match="empty input"):
        program(x[:0])
    assert_same(program(x), module(x))


@writes_in_a_branch
def test_only_the_branch_that_is_taken_writes(tmp_path):
    def step(self, x, seen):
        def inner(x, count, seen):
            count[1:].mul_(2)
            return x * count

        def outer(x, count, seen):
            count.add_(1)
            return torch.cond(x[0] > 0, inner, lambda x, count, seen: x + count, (x, count, seen))

        def other(x, count, seen):
            seen.t().add_(x)
            return x - count

        y = torch.cond(x.sum() > 0, outer, other, (x, self.count, seen))
        return y, self.count.clone()

    rows = [(1.0, 1.0), (-1.0, -1.0), (-1.0, 3.0), (2.0, -3.0), (3.0, -1.0)]
    calls = [(torch.tensor(row), torch.randn(2, 2)) for row in rows]
    with torch.no_grad():
        check(tmp_path, Function(step, count=nn.Buffer(torch.ones(2))), *calls)


@writes_in_a_branch
def test_a_branch_writes_as_well_when_gradients_are_taken(tmp_path):
    def step(self, x):
        def counted(x, count):
            count.add_(1)
            return x.sqrt()

        y = torch.cond(x.sum() > 0, counted, lambda x, count: -x, (x * self.scale, self.count))
        return (y * self.count).sum()

    module = Function(step, count=nn.Buffer(torch.ones(2)), scale=nn.Parameter(torch.ones(())))
    with torch.no_grad():
        program = firesteel.load(save(tmp_path / "model.pt2", module, (torch.ones(2),)))
    for number, loss, slope in [(4.0, 8.0, 4.0), (-1.0, 4.0, 4.0), (4.0, 12.0, 6.0)]:
        value, gradients = program.value_and_grad(torch.full((2,), number))
        assert (value, gradients["scale"]) == pytest.approx((loss, slope))


def test_an_idle_branch_needs_nothing_of_the_sizes(tmp_path):
    def largest(x):
        return torch.cond(x.sum() != 0, lambda: (2, x.amax(0)), lambda: (3, x.sum(0)))

    program = check(tmp_path, largest, (torch.randn(4, 3),), (torch.zeros(1, 3),), sizes=ROWS)
    assert_same(program(torch.ones(0, 3)), (3, torch.zeros(3)))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "cut", [lambda x: x[:4, :6], lambda x: x[1:5], lambda x: x[2:6, 1::2], lambda x: x.t()[1:5]]
)
def test_an_example_that_was_cut_from_a_larger_tensor(tmp_path, cut, strict):
    def function(x):
        return (x.reshape(-1) * 2, x.contiguous() + 1) if x.shape[0] % 2 == 0 else x

    sizes = (({0: Dim.AUTO, 1: Dim.AUTO},),)
    example = cut(torch.randn(8, 10))
    exported = torch.export.export(
        Function(function), (example,), dynamic_shapes=sizes, strict=strict
    )
    torch.export.save(exported, tmp_path / "model.pt2")
    program = firesteel.load(tmp_path / "model.pt2")
    for x in (example, torch.randn(2, 7)):
        assert_same(program(x), function(x))
    with pytest.raises(ValueError, match="% 2"):
        program(torch.ones(3, 5))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x[None, None], scale_factor=0.7, mode="linear"),
        lambda x: F.interpolate(F.interpolate(x[None, None], scale_factor=1.1), scale_factor=1 / 3),
        lambda x: x.new_ones(torch.sym_int(x.shape[0] / 1.7 + 0.5)).cumsum(0) * x[0],
        lambda x: x[: torch.sym_int(x.shape[0] * 0.7)] * 2,
        lambda x: x.new_ones(torch.sym_int(x.shape[0] ** 0.5)) * x[0],
        lambda x: torch.arange(0, x.shape[0], 0.3) + x[0],
    ],
)
def test_sizes_that_come_by_way_of_floats_round_as_in_python(tmp_path, function):
    assert (int(0.7 * 30), int(0.7 * 90)) == (21, 62)
    calls = [(torch.randn(n),) for n in (20, 30, 90, 100, 170)]
    check(tmp_path, function, *calls, sizes=({0: Dim.AUTO},), tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_another_default_dtype(tmp_path, dtype):
    def function(x, ids):
        made = torch.ones(3) + torch.arange(3) / 4 + torch.full((3,), 0.5) + torch.linspace(0, 1, 3)
        return x + made, ids.sqrt(), ids * 0.5, ids.float() / 3, torch.eye(2)

    torch.set_default_dtype(dtype)
    try:
        check(tmp_path, function, (torch.ones(3, dtype=torch.uint8), torch.tensor([1, 4, 9])))
    finally:
        torch.set_default_dtype(torch.float32)


class Pair:
    def __init__(self, first, second):
        self.First, self.second = first, second


_pytree.register_pytree_node(
    Pair,
    lambda pair: ([pair.First, pair.second], None),
    lambda values, _: Pair(*values),
    serialized_type_name="test_assumptions.Pair",
    flatten_with_keys_fn=lambda pair: (
        [(_pytree.GetAttrKey(name), getattr(pair, name)) for name in ("First", "second")],
        None,
    ),
)


def test_a_guard_on_attributes_that_the_tree_does_not_name(tmp_path):
    class Compare(nn.Module):
        def forward(self, pair):
            longer = pair.First.shape[0] > pair.second.shape[0]
            return pair.First.sum() - pair.second.sum() if longer else pair.First

    example = Pair(torch.ones(6), torch.ones(4))
    exported = torch.export.export(Compare(), (example,), dynamic_shapes=([{0: Dim.AUTO}] * 2,))
    exported.example_inputs = None
    torch.export.save(exported, tmp_path / "model.pt2")
    program = firesteel.load(tmp_path / "model.pt2")
    assert program((torch.ones(8), torch.ones(3))) == 5
    with pytest.raises(ValueError, match="exported on the condition"):
        program((torch.ones(3), torch.ones(8)))


def test_integers_beyond_int64(tmp_path):
    def function(x, ids):
        mixed = (ids * 0x9E3779B97F4A7C15) ^ (2**64 - 3)
        return x * 2**63, x < 2**64 - 1, ids / 2**63, mixed, x.new_full((2,), 2**63)

    check(tmp_path, function, (torch.randn(3), torch.arange(3)))


def test_a_guard_against_the_largest_int64(tmp_path):
    calls = [(torch.randn(2, 3, 20), torch.randn(4, 3, taps)) for taps in (5, 3, 1)]
    sizes = (None, {2: Dim.AUTO})
    check(tmp_path, lambda x, w: F.conv1d(x, w, padding="same"), *calls, sizes=sizes)


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags(tmp_path, mode, decompose):
    def bags(self, ids, offsets):
        weights = ids.flatten() * 0.5 if mode == "sum" else None
        return self.plain(ids), self.padded(ids.flatten(), offsets, weights)

    padded = nn.EmbeddingBag(9, 4, mode=mode, padding_idx=-2, include_last_offset=True)
    module = Function(bags, plain=nn.EmbeddingBag(9, 4, mode=mode), padded=padded)
    calls = [(torch.randint(9, (n, 5)), torch.tensor([0, 3, 3, 5 * n])) for n in (3, 2, 7)]
    check(tmp_path, module, *calls, sizes=({0: Dim.AUTO}, None), decompose=decompose)


def test_the_command_takes_sizes_by_name(tmp_path):
    def bench(path, *sizes, status=0):
        words = [word for size in sizes for word in ("--size", size)]
        result = command("bench", path, "--runs", 1, *words, status=status)
        return result.stdout + result.stderr

    x = torch.ones(4, 3)
    one = save(tmp_path / "one.pt2", nn.ReLU(), (x,), sizes=({0: Dim("batch")},))
    two = save(tmp_path / "two.pt2", nn.ReLU(), (x,), sizes=({0: Dim("batch"), 1: Dim("width")},))
    assert "float32[9, 3]" in bench(one, "batch=9")
    assert "s0 or input.0" in bench(one, "s1=9", status=2)
    assert "float32[5, 7]" in bench(two, "input.1=7", "s0=5")
    assert "does not keep the names of Dims" in bench(two, "batch=9", status=2)
