"""Operators that PyTorch's table of operator tests leaves out."""

import pytest
import torch
import torch.nn.functional as F
from harness import check
from torch import nn


@pytest.fixture
def comparable_layouts():
    """Before 2.12, Dynamo's graph of attention has other strides than eager's fast path."""
    torch.backends.mha.set_fastpath_enabled(torch.__version__ >= "2.12")
    yield
    torch.backends.mha.set_fastpath_enabled(True)


def masks():
    padding = torch.arange(5) >= torch.tensor([[5], [3], [1]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    return [(None, None), (padding, None), (None, future), (padding, future)]


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
def test_transformer_encoder_layer(settings, comparable_layouts):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **settings).eval()
    calls = [(torch.randn(3, 5, 8), *pair) for pair in masks()]
    check(lambda x, padding, mask: layer(x, mask, padding), *calls, tolerance=1e-5)


@pytest.mark.parametrize("weights", [False, True])
def test_multihead_attention(weights, comparable_layouts):
    layer = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    calls = [(torch.randn(3, 5, 8), *pair) for pair in masks()]
    check(lambda x, padding, mask: layer(x, x, x, padding, weights, mask), *calls, tolerance=1e-5)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 3, 4, 2)])
def test_affine_grid(shape, align):
    theta = torch.randn(2, len(shape) - 2, len(shape) - 1)
    check(lambda theta: F.affine_grid(theta, shape, align), (theta,))


def test_batch_norm_in_training_updates_its_statistics():
    def step(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True, momentum=0.3)

    check(step, (torch.randn(4, 3, 5) * 2 + 1, torch.randn(3), torch.rand(3)))


def test_lists_of_tensors():
    def step(weights, gradients, rate):
        torch._foreach_mul_(gradients, [0.5, 2.0])
        torch._foreach_addcdiv_(weights, gradients, torch._foreach_exp(weights), value=-0.1)
        torch._foreach_lerp_(weights, gradients, 0.25)
        torch._foreach_add_(weights, torch._foreach_mul(gradients, rate), alpha=3)
        torch._foreach_clamp_max_(gradients, 0.7)
        return torch._foreach_norm(gradients), torch._foreach_pow(0.9, weights)

    def tensors():
        return [torch.randn(3, 4), torch.randn(7, dtype=torch.float64)]

    check(step, (tensors(), tensors(), torch.tensor(0.01)))
