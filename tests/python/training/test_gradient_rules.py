"""Eager's gradients where there is no derivative, and PyTorch's backward operators."""

import pytest
import torch
import torch.nn.functional as F
from training_harness import check_gradients, leaf, on_both_routes, route_of_clamp

KINKS = [-100.0, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0, 100.0]


def each_on_its_own(*functions):
    """One input for each function, so that no gradient hides another."""
    return lambda *xs: [function(x) for function, x in zip(functions, xs, strict=True)]


def copies(values, count):
    return tuple(torch.as_tensor(values).clone().requires_grad_() for _ in range(count))


@on_both_routes
def test_activations_at_their_kinks_and_far_out(autodiff):
    functions = (
        *(F.relu, F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.leaky_relu, F.softshrink),
        *(F.hardshrink, F.elu, F.celu, F.softplus, F.logsigmoid, F.silu, F.mish, F.gelu),
        *(torch.sigmoid, torch.tanh, torch.abs, torch.sign, torch.asinh, torch.floor),
        lambda x: F.gelu(x, approximate="tanh"),
    )
    check_gradients(each_on_its_own(*functions), copies(KINKS, len(functions)), autodiff=autodiff)


@on_both_routes
def test_bounds_whose_gradients_depend_on_the_release(autodiff):
    clamps = lambda x: x.clamp(-1, 1), lambda x: x.clamp(torch.tensor(0.0), torch.tensor(1.0))
    route = route_of_clamp(autodiff)
    check_gradients(each_on_its_own(*clamps), copies(KINKS, 2), autodiff=autodiff, route=route)
    route = route if torch.__version__ < "2.15" else "torch"
    fmax = each_on_its_own(lambda x: torch.fmax(x, torch.tensor(1.0)))
    check_gradients(fmax, copies(KINKS, 1), autodiff=autodiff, route=route)


@on_both_routes
def test_ties_and_zeros_in_reductions(autodiff):
    functions = (
        lambda x: x.amax(-1),
        lambda x: x.max(-1).values,
        lambda x: x.cummax(-1).values,
        lambda x: x.logsumexp(-1),
        lambda x: x.norm(dim=-1),
        lambda x: x.norm(3, dim=-1),
        lambda x: x.std(-1),
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.adaptive_max_pool2d(x, 2),
    )
    image = [[[2.0, 2, 1, 2, 0], [0, 0, 0, 0, 0], [1, 2, 0, 2, 2]]]
    check_gradients(each_on_its_own(*functions), copies(image, len(functions)), autodiff=autodiff)


WEIGHTS = torch.linspace(-1, 1, 72).reshape(4, 2, 3, 3)
LABELS = torch.tensor([[1, 0, 3], [3, 3, 2]])
FAMILIES = {
    "views": (
        lambda x: x[:, 1:, ::2, 3],
        lambda x: x.diagonal(1, 2, 3),
        lambda x: x.unfold(3, 3, 2),
        lambda x: F.pad(x, (1, 2, 2, 0), mode="reflect"),
        lambda x: F.pad(x, (1, 2, 2, 0), mode="replicate"),
    ),
    "images": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.adaptive_avg_pool2d(x, (2, 4)),
        lambda x: F.interpolate(x, size=(7, 4), mode="bilinear", antialias=True),
        lambda x: F.conv2d(x, WEIGHTS, None, 2, 1, groups=2),
        lambda x: F.conv_transpose2d(x, WEIGHTS, None, 2, 1, 1),
        lambda x: F.grid_sample(x, x[..., :2].sin(), align_corners=False),
    ),
    "rows": (
        F.glu,
        lambda x: F.prelu(x, x[0, :, 0, 0]),
        lambda x: x.softmax(1) + x.log_softmax(2),
        lambda x: F.embedding(LABELS, x[0, 0], padding_idx=0, scale_grad_by_freq=True),
        lambda x: F.scaled_dot_product_attention(
            x, x[:, :2].cos(), x[:, 2:].sin(), is_causal=True, enable_gqa=True
        ),
    ),
    "losses": (
        lambda x: F.cross_entropy(x[..., :3, 0], LABELS, ignore_index=2),
        lambda x: F.mse_loss(x[0], x[1]) + F.huber_loss(x[0], x[1], reduction="sum"),
        lambda x: F.binary_cross_entropy(x[0].sigmoid(), x[1].sigmoid().detach()),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_backward_operators(family):
    functions = FAMILIES[family]
    images = tuple(leaf(2, 4, 5, 6) for _ in functions)
    check_gradients(each_on_its_own(*functions), images, autodiff="torch")
