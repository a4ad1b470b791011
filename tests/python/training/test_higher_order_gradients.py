"""create_graph=True works through a compiled function, to any order."""

import copy

import pytest
import torch
import torch.nn.functional as F
from harness import compile_strictly
from torch import nn
from training_harness import TrainingActivity, assert_close, leaf


def derivative(result, x):
    return torch.autograd.grad(result.sum(), x, create_graph=True)[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gradient_penalty(dynamic):
    def penalised_gradients(critic, x):
        score = critic(x)
        penalty = (derivative(score, x).flatten(1).norm(dim=1) - 1).square().mean()
        return torch.autograd.grad(score.mean() + 10 * penalty, list(critic.parameters()))

    critic = nn.Sequential(
        nn.Conv2d(2, 6, 3, 2, 1),
        nn.BatchNorm2d(6),
        nn.LeakyReLU(0.2),
        nn.Conv2d(6, 4, 3),
        nn.GroupNorm(2, 4),
        nn.Softplus(),
        nn.Flatten(),
        nn.Linear(16, 1),
    ).double()
    twin, activity = copy.deepcopy(critic), TrainingActivity()
    compiled = compile_strictly(critic, dynamic=dynamic)
    for batch in (3, 5 if dynamic else 3):
        x = leaf(batch, 2, 8, 8, dtype=torch.float64)
        assert_close(penalised_gradients(compiled, x), penalised_gradients(twin, x))
    assert_close(list(critic.buffers()), list(twin.buffers()))
    assert (activity.graphs, activity.native_calls, activity.route) == (1, 8, "firesteel")


def test_a_physics_informed_loss_needs_third_derivatives():
    def gradients(network, x):
        u = network(x)
        residual = derivative(derivative(u, x), x) + u
        return torch.autograd.grad(residual.square().mean(), list(network.parameters()))

    network = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    activity, x = TrainingActivity(), leaf(11, 1)
    assert_close(gradients(compile_strictly(network), x), gradients(network, x))
    assert activity.native_calls == 5


def test_finite_differences():
    def function(x, w):
        return F.layer_norm(x @ w, (3,)).softmax(1), (x * x).logsumexp(0)

    activity, args = (
        TrainingActivity(),
        (leaf(2, 4, dtype=torch.double), leaf(4, 3, dtype=torch.double)),
    )
    compiled = compile_strictly(function)
    assert torch.autograd.gradcheck(compiled, args, fast_mode=True)
    assert torch.autograd.gradgradcheck(compiled, args, fast_mode=True)
    assert activity.native_calls > 0


def test_a_hessian():
    def function(x):
        return (x.outer(x).sin() * x).sum()

    activity, x = TrainingActivity(), torch.randn(4)
    hessian = torch.autograd.functional.hessian
    assert_close(hessian(compile_strictly(function), x), hessian(function, x))
    assert activity.native_calls >= 6


def test_the_second_derivative_sees_a_buffer_as_it_was():
    def function(x, state):
        result = x**3 * state.clone()
        state.mul_(2)
        return result

    activity, x, state = TrainingActivity(), leaf(4), torch.randn(4)
    expected = 6 * x * state
    assert_close(derivative(derivative(compile_strictly(function)(x, state), x), x), expected)
    assert activity.native_calls == 3


def test_dropout_keeps_its_mask():
    activity, x = TrainingActivity(), leaf(200)
    result = compile_strictly(lambda y: F.dropout(y**2, 0.5))(x)
    assert_close(derivative(derivative(result, x), x), 4.0 * (result != 0))
    assert activity.native_calls == 3


def test_an_input_that_was_written_is_an_error():
    x, w = torch.randn(4, 4), leaf(4, 4)
    result = compile_strictly(lambda a, b: (a + b).exp())(x, w)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        derivative(result, w)


def test_a_batched_backward_pass_is_an_error():
    x = leaf(4)
    result = compile_strictly(lambda y: y.sin())(x)
    with pytest.raises(RuntimeError, match="batched"):
        torch.autograd.grad(result, x, torch.eye(4), is_grads_batched=True)


def test_the_general_route_refuses_rather_than_gives_a_wrong_one():
    x = leaf(4)
    result = compile_strictly(lambda y: y.sin(), autodiff="torch")(x)
    with pytest.raises(RuntimeError, match="double backward"):
        derivative(result, x).sum().backward()
