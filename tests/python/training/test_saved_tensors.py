"""Hooks on saved tensors, and checkpoints around compiled code, work and free as in eager."""

import weakref

import pytest
import torch
from harness import compile_strictly
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint
from training_harness import TrainingActivity, assert_close, leaf, on_both_routes


def layer(h, w):
    return (h @ w).tanh() + (h + 1).relu()


def offloaded(function, *args):
    with saved_tensors_hooks(lambda tensor: tensor.detach().numpy().copy(), torch.from_numpy):
        return function(*args)


def checkpointed(function, *args):
    return checkpoint(function, *args, use_reentrant=False)


def checkpointed_reentrantly(function, *args):
    return checkpoint(function, *args, use_reentrant=True)


@on_both_routes
@pytest.mark.parametrize("around", [offloaded, checkpointed, checkpointed_reentrantly])
def test_activations_between_layers_are_freed(around, autodiff):
    def outcome(layer):
        def block(h, w):
            for _ in range(3):
                h = layer(h * 2, w)
                memory.append(weakref.ref(h.untyped_storage()))
                h = layer(h, w)
            return h

        memory, x.grad, w.grad = [], None, None
        result = around(block, x, w)
        alive = [reference() is not None for reference in memory]
        result.sum().backward()
        return alive, x.grad, w.grad

    activity, x, w = TrainingActivity(), leaf(4, 4), leaf(4, 4)
    assert_close(outcome(compile_strictly(layer, autodiff=autodiff)), outcome(layer))
    assert activity.native_calls >= 12


@pytest.mark.parametrize("around", [offloaded, checkpointed])
def test_second_derivatives(around):
    def penalty_gradients(function):
        result = around(lambda y: function(y * 2, y.exp()), x)
        [slope] = torch.autograd.grad(result.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    def function(a, b):
        return (a + b).tanh()

    x = leaf(5)
    assert_close(penalty_gradients(compile_strictly(function)), penalty_gradients(function))


def test_an_input_that_was_written_is_an_error_for_second_derivatives():
    x, w = torch.randn(4), leaf(4)
    with saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor):
        result = compile_strictly(lambda a, b: (a + b).exp())(x, w)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(result.sum(), w, create_graph=True)


@on_both_routes
@pytest.mark.parametrize("view", [lambda x: x.expand(4, 5), lambda x: x.repeat(2).unfold(0, 5, 1)])
def test_a_hook_may_give_back_other_strides(view, autodiff):
    mask = view(torch.randn(5))
    w = leaf(*mask.shape)
    with saved_tensors_hooks(torch.Tensor.contiguous, lambda tensor: tensor):
        loss = compile_strictly(lambda a, b: (a * b).sum(), autodiff=autodiff)(w, mask)
    loss.backward()
    assert_close(w.grad, mask)
