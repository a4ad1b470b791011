"""Frozen convolutions keep eager's infinities, NaNs, zeros and small results beside large ones."""

import math

import pytest
import torch
from harness import Activity, check, compile_strictly
from torch import nn

INF, NAN = math.inf, math.nan


class Residual(nn.Conv2d):
    def forward(self, x):
        x = x.relu() - 0.5 * x
        return (super().forward(x) + x) * 2


CASES = {
    "blocks_of_two": (lambda: nn.Conv2d(64, 70, 3, padding=1, bias=False), (1, 64, 9, 8)),
    "blocks_of_four": (lambda: nn.Conv2d(64, 64, 3, padding=1, bias=False), (2, 64, 14, 15)),
    "residual": (lambda: Residual(64, 64, 3, padding=1, bias=False), (1, 64, 16, 16)),
    "signal": (lambda: nn.Conv1d(128, 128, 3, padding=1, bias=False), (1, 128, 41)),
    "strided_signal": (lambda: nn.Conv1d(128, 130, 3, stride=2, bias=False), (1, 128, 80)),
}


def assert_each_pixel_close(actual, expected):
    """Each pixel is held to its own magnitude, so zeros must be exact."""
    finite = expected.isfinite()
    torch.testing.assert_close(actual[~finite], expected[~finite], equal_nan=True)
    actual, expected = actual.where(finite, 0), expected.where(finite, 0)
    assert ((actual - expected).abs() <= 1e-3 * expected.abs().amax(1, keepdim=True)).all()


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_extreme_pixels_reach_only_their_own_windows(name):
    make, shape = CASES[name]
    layer, activity = make(), Activity()
    compiled = compile_strictly(layer, freeze=True)
    images = []
    for number in (INF, -INF, NAN, 1e38, 1e20, 1e6, 1e4):
        for position in (0, 5, 6, -1):
            images.append(torch.randn(shape))
            images[-1][(0, 3) + (position,) * (len(shape) - 2)] = number
    images.append(torch.randn(shape) * (torch.arange(shape[-1]) < 2))
    images.append(torch.randn(shape) * 1e37)
    images.append(torch.full(shape, NAN))
    for image in images:
        assert_each_pixel_close(compiled(image), layer(image))
    assert activity.native_calls >= len(images)


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.Conv2d])
@torch.no_grad()
def test_weights_that_are_not_finite(kind):
    layer = kind(128, 128, 3)
    layer.weight.flatten(1)[[0, 1, 2], [0, 4, 8]] = torch.tensor([INF, -INF, NAN])
    image = torch.randn(1, 128, 40) if kind is nn.Conv1d else torch.randn(1, 128, 10, 10)
    check(layer, (image,), freeze=True, tolerance=1e-4)


@torch.no_grad()
def test_batch_norm_without_variance_after_a_convolution():
    model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6)).eval()
    norm = model[1]
    norm.running_var[:2] = -norm.eps
    norm.running_mean.normal_()
    norm.weight[2] = INF
    norm.weight[3] = 0
    check(model, (torch.randn(2, 4, 9, 9),), freeze=True)
