"""Our own derivatives pass through branches, loops and sizes from data."""

import pytest
import torch
from harness import compile_strictly
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from training_harness import TrainingActivity, assert_close, check_gradients, leaf, outcome

long = pytest.mark.long


def check_against(reference, function, calls, autodiff="firesteel", **settings):
    activity, compiled = (
        TrainingActivity(),
        compile_strictly(function, autodiff=autodiff, **settings),
    )
    for args in calls:
        twins = [arg.detach().clone().requires_grad_(arg.requires_grad) for arg in args]
        assert_close(outcome(compiled, args), outcome(reference, twins))
    assert (activity.route, activity.graphs) == (autodiff, 1)
    assert autodiff == "torch" or activity.native_calls == 2 * len(calls)


on_both_routes = pytest.mark.parametrize(
    "autodiff", ["firesteel", pytest.param("torch", marks=long)]
)


@on_both_routes
def test_cond(autodiff):
    def function(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin() * y, torch.exp, (x,))

    calls = [((sign * torch.rand(5)).requires_grad_(),) for sign in (1, -1)]
    check_against(lambda x: x.sin() * x if x.sum() > 0 else x.exp(), function, calls, autodiff)


@on_both_routes
def test_scan(autodiff):
    def function(state, rows, weight):
        return scan(lambda h, row: ((h @ weight + row).tanh(), h * row), state, rows)

    def reference(state, rows, weight):
        outputs = []
        for row in rows:
            outputs.append(state * row)
            state = (state @ weight + row).tanh()
        return state, torch.stack(outputs)

    check_against(reference, function, [(leaf(3), leaf(4, 3), leaf(3, 3))], autodiff)


@long
def test_map():
    def function(rows, x):
        return map_rows(lambda row, y: (row * y).softmax(0), rows, x)

    calls = [(leaf(n, 3), leaf(3)) for n in (4, 7)]
    check_against(lambda rows, x: (rows * x).softmax(1), function, calls, dynamic=True)


def test_while_loop():
    def function(x, weight, limit):
        step = lambda i, y: (i + 1, (y * weight).sin())  # noqa: E731
        return torch.while_loop(lambda i, y: i < limit, step, (torch.tensor(0), x))[1] + weight

    def reference(x, weight, limit):
        for _ in range(limit):
            x = (x * weight).sin()
        return x + weight

    check_against(reference, function, [(leaf(3), leaf(3), torch.tensor(n)) for n in (3, 0, 5)])


@on_both_routes
def test_sizes_from_data(autodiff):
    def function(x, weight):
        rows = x[x[:, 0] > 0]
        return (rows @ weight).tanh() * rows.shape[0]

    calls = [(leaf(6, 3), leaf(3, 2)), ((-torch.ones(6, 3)).requires_grad_(), leaf(3, 2))]
    check_gradients(function, *calls, autodiff=autodiff)


def test_a_number_that_is_read_has_no_gradient():
    check_gradients(lambda x: x.sin() * x.max().item(), (leaf(5),))


def test_a_second_derivative_through_a_mask():
    def function(x):
        return x[x > 0].pow(3)

    def second(f):
        [slope] = torch.autograd.grad(f(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    x = leaf(7)
    assert_close(second(compile_strictly(function)), second(function))
