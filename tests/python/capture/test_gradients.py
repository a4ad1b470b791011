import copy

import pytest
import torch
from capturing import compile_whole, quietly, runs_python
from harness import Activity
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import firesteel


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 4))


def assert_trains_as_eager(make, wrap, sizes=(6, 6, 6), call=lambda model, x: model(x)):
    ours = make()
    eagers, compiled = copy.deepcopy(ours), wrap(ours)
    for rows in sizes:
        x = torch.randn(rows, 4)
        losses = [call(model, x).square().sum() for model in (compiled, eagers)]
        assert_close(*losses, rtol=1e-4, atol=1e-4)
        for loss in losses:
            loss.backward()
        gradients = [[p.grad for p in model.parameters()] for model in (ours, eagers)]
        assert_close(*gradients, rtol=1e-3, atol=1e-3)
        assert_close(ours.state_dict(), eagers.state_dict(), rtol=1e-4, atol=1e-4)


def test_training_with_batch_norm_at_changing_sizes():
    activity = Activity()
    assert_trains_as_eager(network, compile_whole, sizes=(6, 6, 7, 9))
    assert (activity.graphs, activity.native_calls) == (2, 8)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = network()

    def forward(self, x):
        y = self.inner(x)
        with torch.no_grad():
            scale = y.abs().mean()
        return y.tanh() * scale if x.sum() > 0 else y + y.detach()


def test_a_branch_that_turns_out_wrong_leaves_no_trace():
    activity = Activity()
    assert_trains_as_eager(Branching, compile_whole, sizes=[6] * 8)
    assert activity.graphs == 2


def test_second_derivatives():
    def function(x):
        return (x.sin() * x).sum()

    def second(f):
        x = torch.linspace(0, 1, 4, requires_grad=True)
        return torch.autograd.grad(torch.autograd.grad(f(x), x, create_graph=True)[0].sum(), x)

    assert_close(second(compile_whole(function)), second(function))


def test_autocast_inside_and_outside():
    model, x = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Softmax(1)), torch.randn(3, 4)
    inside = compile_whole(torch.autocast("cpu")(model.forward))
    with torch.autocast("cpu"):
        expected, outside = model(x), compile_whole(model, dynamic=True)(x)
    for actual in (inside(x), outside):
        assert_close(actual, expected, rtol=0.03, atol=0.01)
        assert actual.requires_grad


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 4)) for _ in range(2)
        )

    def forward(self, x):
        x = x.sin().requires_grad_()  # As transformers does for frozen embeddings.
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False)
        return x


def test_checkpoints_take_the_quick_path_and_save_only_their_inputs():
    assert_trains_as_eager(Checkpointed, compile_whole, sizes=(6, 6, 7))
    compiled, shapes = compile_whole(Checkpointed()), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(x.shape), lambda x: x):
        compiled(torch.randn(6, 4))
    assert (6, 4) in shapes
    assert (6, 64) not in shapes


def test_a_leaf_that_the_call_makes_keeps_its_gradient():
    def function(x):
        leaf = x.sin().requires_grad_()
        return leaf, (leaf * 2).sum()

    with quietly():
        leaf, total = firesteel.compile(function)(torch.randn(3))
        assert firesteel.compile(lambda x: function(x)[1])(torch.randn(3)).requires_grad
    assert torch.autograd.grad(total, leaf)[0].tolist() == [2, 2, 2]


def test_a_compiled_module_inside_a_checkpoint():
    def call(model, x):
        return checkpoint(lambda x: model(x.sin()).cos(), x, use_reentrant=False)

    activity = Activity()
    assert_trains_as_eager(network, compile_whole, sizes=(6, 7, 6), call=call)
    assert activity.native_calls == 9


def test_a_capture_that_fails_inside_a_checkpoint(capsys):
    def make():
        model = network()
        model[2].register_forward_hook(lambda *_: print("called"))
        return model

    def call(model, x):
        return checkpoint(lambda x: model(x.sin()).cos(), x, use_reentrant=False)

    with quietly():
        assert_trains_as_eager(make, firesteel.compile, call=call)
    assert capsys.readouterr().out.count("called") == 12


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, upstream):
        return -upstream


def doubled_gradient(x):
    x.register_hook(lambda gradient: gradient * 2)
    return x


STEERING = {
    "function": Reversed.apply,
    "hook": doubled_gradient,
    "checkpoint": lambda x: checkpoint(torch.sin, x, use_reentrant=True),
}


@pytest.mark.parametrize("name", STEERING)
def test_what_steers_autograd_goes_to_torch_compile(name):
    class Steered(Branching):
        def forward(self, x):
            return STEERING[name](self.inner(x)).tanh()

    activity = Activity()
    with quietly():
        assert_trains_as_eager(Steered, firesteel.compile)
    assert activity.native_calls > 0


def test_an_autograd_function_needs_no_derivative_in_inference():
    def function(x):
        return Reversed.apply(x) + 1

    compiled, x = compile_whole(function), torch.randn(3)
    with torch.inference_mode():
        assert_close(compiled(x), x + 1)
        assert not runs_python(function, lambda: compiled(x))
