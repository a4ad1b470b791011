"""With compiled autograd, the whole backward pass comes to the backend as graphs of its own."""

import copy

import pytest
import torch
from harness import Activity, compile_strictly
from torch import nn
from torch._dynamo import compiled_autograd
from training_harness import assert_close, leaf, on_both_routes


@pytest.fixture(autouse=True)
def fresh_compiled_autograd():
    compiled_autograd.reset()


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@on_both_routes
def test_gradients_are_filled_and_then_accumulate(autodiff):
    def step(model, x):
        model(x).square().sum().backward()

    ours = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))
    theirs, activity = copy.deepcopy(ours), Activity()
    with torch._dynamo.config.patch(compiled_autograd=True):
        compiled = compile_strictly(step, autodiff=autodiff, fullgraph=False)
        for x in torch.randn(2, 3, 4):
            compiled(ours, x)
            step(theirs, x)
            assert_close(gradients(ours), gradients(theirs))
    assert activity.native_calls >= 4


def test_the_backward_pass_of_an_eager_model_is_one_native_call():
    def gradients_after_two_steps(context):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.GELU())
        a, b = leaf(3, 4), leaf(3, 4)
        a.register_hook(lambda gradient: gradient * 2)
        for _ in range(2):
            loss = model(a + b).square().sum()
            with context():
                loss.backward()
        return a.grad, b.grad, gradients(model)

    activity = Activity()
    actual = gradients_after_two_steps(lambda: compiled_autograd._enable(compile_strictly))
    assert_close(actual, gradients_after_two_steps(torch.enable_grad))
    assert activity.native_calls == 2


def test_equal_gradients_do_not_share_memory():
    a, b = leaf(3), leaf(3)
    loss = (a + b).sin().sum()
    with compiled_autograd._enable(compile_strictly):
        loss.backward()
    assert_close([a.grad, b.grad], 2 * [(a + b).cos()])
    assert a.grad.data_ptr() != b.grad.data_ptr()


def test_an_opaque_function_sees_which_tensors_require_gradients():
    @torch.compiler.allow_in_graph
    def scaled(x):
        return x * (2 if x.requires_grad else 3)

    x, y = leaf(3), torch.randn(3)
    with torch.no_grad():
        assert_close(compile_strictly(lambda a, b: (scaled(a), scaled(b)))(x, y), (x * 2, y * 3))
