"""Compiled code moves the version of what it writes, wherever eager does."""

import copy

import pytest
import torch
import torch.nn.functional as F
from harness import Activity, assert_same, compile_strictly
from torch import nn
from training_harness import assert_close, leaf, on_both_routes

pytestmark = pytest.mark.filterwarnings("ignore:Firesteel falls back")


def moved(function, args):
    before = [tensor._version for tensor in args]
    function(*args)
    return [tensor._version > version for tensor, version in zip(args, before, strict=True)]


def around_a_fallback(x, y):
    torch._foreach_mul_([x], 2)
    torch._foreach_add_([y], [torch.conv_tbc(x[None], x[None], x[0])[0]])


WRITES = {
    "list": lambda x, y: torch._foreach_add_([x], [y]),
    "view in a list": lambda x, y: torch._foreach_mul_([y[1], y.t()[0]], 2),
    "detached": lambda x, y: torch._foreach_zero_([x.detach()]),
    "same value": lambda x, y: (x.mul_(1), y.copy_(y)),
    "out": lambda x, y: torch.add(x, 1, out=y),
    "two outs": lambda x, y: torch.aminmax(x * y, dim=0, out=(x[0], y[0])),
    "assignment": lambda x, y: y.__setitem__(0, x[1]),
    "data": lambda x, y: (x.data[0].add_(1), torch._foreach_add_([y.data], 1)),
    "data and itself": lambda x, y: (x.data.add_(1), x.add_(y)),
    "batch norm": lambda x, y: F.batch_norm(x, y[0], y[1], training=True),
    "instance norm": lambda x, y: F.instance_norm(x[None], y[0], y[1]),
    "around a fallback": around_a_fallback,
}


@pytest.mark.parametrize("name", WRITES)
def test_versions_move_as_in_eager(name):
    activity, ours = Activity(), (torch.randn(3, 3), torch.randn(3, 3))
    theirs = copy.deepcopy(ours)
    function = WRITES[name]
    compiled = compile_strictly(function, fallback=True, fullgraph=False)
    assert moved(compiled, ours) == moved(function, theirs)
    assert_close(ours, theirs)
    assert activity.native_calls > 0


@pytest.mark.parametrize("made_inside", [False, True])
def test_a_write_under_inference_mode(made_inside):
    activity = Activity()
    with torch.inference_mode(made_inside):
        x = torch.zeros(3)
    with torch.inference_mode():
        compile_strictly(lambda y: torch._foreach_add_([y], 1))(x)
    assert_same(x, torch.ones(3))
    assert made_inside or x._version > 0
    assert activity.native_calls == 1


@on_both_routes
def test_a_write_beside_gradients(autodiff):
    def function(w, x, y):
        torch._foreach_add_([x], 1)
        return w * x * y

    args = leaf(3), torch.randn(3), torch.randn(3)
    assert moved(compile_strictly(function, autodiff=autodiff), args) == [False, True, False]


def test_a_write_to_a_list_is_recorded_by_autograd():
    def gradient(function):
        y = x * 1
        function(y)
        return torch.autograd.grad(y.sum(), x)

    def triple(y):
        torch._foreach_mul_([y], 3)

    activity, x = Activity(), leaf(4)
    assert_close(gradient(compile_strictly(triple)), gradient(triple))
    assert activity.native_calls == 2


@pytest.mark.parametrize("foreach", [False, True])
def test_a_step_is_seen_by_a_frozen_model_and_by_a_late_backward_pass(foreach):
    model, x = nn.Linear(32, 32), leaf(20, 32)
    optimiser = torch.optim.SGD(model.parameters(), 0.1, foreach=foreach)
    step = compile_strictly(optimiser.step, fullgraph=False)
    frozen = torch.no_grad()(compile_strictly(model, freeze=True))
    frozen(x)
    model(x).square().mean().backward()
    late = model(x).sum()
    step()
    assert_close(frozen(x), model(x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        late.backward()


@pytest.mark.parametrize("autodiff", ["firesteel", "torch"])
def test_running_statistics_may_change_before_a_backward_pass(autodiff):
    norm, x = nn.BatchNorm1d(3), leaf(5, 3)
    compiled = compile_strictly(norm, autodiff=autodiff)
    losses = [compiled(x).sin().sum(), compiled(x).sin().sum(), norm(x).sin().sum()]
    first, second, eagers = (torch.autograd.grad(loss, x) for loss in losses)
    assert_close((first, second), (eagers, eagers))


def test_weights_in_one_flat_buffer_do_not_count_as_written():
    model, x = nn.Linear(64, 64, bias=False), torch.randn(20, 64)
    model.weight.data = torch.randn(64 * 65)[64:].view(64, 64)
    activity = Activity()
    with torch.no_grad():
        assert_close(compile_strictly(model, freeze=True)(x), model(x))
    assert activity.prepared
