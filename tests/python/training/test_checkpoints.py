"""Checkpoints inside compiled code give eager's gradients, and keep no activations."""

import functools

import pytest
import torch
import torch.nn.functional as F
from harness import compile_strictly
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from training_harness import TrainingActivity, assert_close, check_gradients, leaf, on_both_routes

import firesteel

long = pytest.mark.long
checkpointed = functools.partial(checkpoint, use_reentrant=False)


def block(h, w):
    wide = F.gelu(F.layer_norm(h, h.shape[-1:]) @ w)
    return (h + wide @ w.t() / 64).view(h.shape)


def stack(h, w, depth=3):
    for _ in range(depth):
        h = checkpointed(block, h, w)
    return h


def test_only_what_passes_between_checkpoints_is_saved():
    h, w, saved = leaf(32, 8), leaf(8, 64), []
    check_gradients(stack, (h, w))
    with saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        compile_strictly(stack)(h, w)
    assert [tensor.shape for tensor in saved if tensor is not h and tensor is not w] == 2 * [
        h.shape
    ]


@long
def test_the_backward_pass_holds_one_checkpoint_at_a_time():
    def arena_bytes(depth):
        return firesteel.explain(lambda: stack(h, w, depth).sum().backward()).arena_bytes

    h, w = leaf(256, 8), leaf(8, 64)
    with torch.no_grad():
        forward = firesteel.explain(block, h, w).arena_bytes
    assert 1.5 * forward < arena_bytes(6) < 1.5 * arena_bytes(2)


def nested(h, w):
    return checkpointed(lambda y: stack(y @ w @ w.t() / 64, w, 2).sin(), h)


def with_two_results(h, w):
    first, second = checkpointed(lambda y: (z := (y @ w).tanh(), z @ w.t()), h)
    return first, second * h


def with_writes_and_constants(h, w):
    def region(y):
        with torch.no_grad():
            scale = (y @ w).abs().mean()
        return (y @ w).relu_().mul(scale).t()[1:], torch.ones(3)

    return checkpointed(region, h.exp())


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=long)])
@pytest.mark.parametrize("function", [nested, with_two_results, with_writes_and_constants])
def test_gradients(function, dynamic):
    check_gradients(function, (leaf(5, 8), leaf(8, 16)), dynamic=dynamic)


def test_second_derivatives():
    def penalty_gradients(function):
        [slope] = torch.autograd.grad(function(h, w, 1).square().sum(), h, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (h, w))

    h, w = leaf(5, 8), leaf(8, 16)
    assert_close(penalty_gradients(compile_strictly(stack)), penalty_gradients(stack))


def test_a_policy_goes_through_aot_autograd():
    policy = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])

    def function(x):
        return checkpoint(lambda y: (y @ y).sin(), x, use_reentrant=False, context_fn=policy)

    check_gradients(function, (leaf(4, 4),), route="torch")


@on_both_routes
def test_checkpointed_dropout_keeps_its_mask(autodiff):
    def function(x):
        def region(y):
            return F.dropout(F.dropout(y, 0.25) * torch.rand_like(y).round(), 0.25)

        return F.dropout(checkpoint(region, F.dropout(x, 0.1), use_reentrant=False), 0.1)

    activity, x = TrainingActivity(), torch.ones(200, requires_grad=True)
    result = compile_strictly(function, autodiff=autodiff)(x)
    state = torch.get_rng_state()
    assert_close(torch.autograd.grad(result.sum(), x)[0], result)
    assert 20 < result.count_nonzero() < 80
    assert torch.equal(torch.get_rng_state(), state)
    assert activity.native_calls >= 2
    assert activity.route == autodiff
