"""Graphs in the form that torchao's PT2E flow gives them. PyTorch itself defines the operators."""

import re

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from harness import check
from torch import nn

ops = torch.ops.quantized_decomposed
SIGNED, UNSIGNED = (-128, 127, torch.int8), (0, 255, torch.uint8)


def through_bytes(x, scale, zero, kind):
    return ops.dequantize_per_tensor(
        ops.quantize_per_tensor(x, scale, zero, *kind), scale, zero, *kind
    )


class Quantized(nn.Module):
    def __init__(self, function, *shape):
        super().__init__()
        self.function = function
        self.bytes = nn.Buffer(torch.randint(-128, 128, shape, dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(shape[0]) / 1000)
        self.zeros = nn.Buffer(torch.randint(-9, 9, shape[:1]))
        self.bias = nn.Buffer(torch.randn(shape[0]))

    def forward(self, x):
        weights = ops.dequantize_per_channel(self.bytes, self.scales, self.zeros, 0, *SIGNED)
        return self.function(through_bytes(x, 0.02, 120, UNSIGNED), weights, self.bias).relu()


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    ("function", "weights", "shape"),
    [
        (nn.functional.linear, (20, 67), (2, 5, 67)),
        (lambda *args: torch.conv2d(*args, 2, 1), (20, 5, 3, 3), (2, 5, 9, 8)),
    ],
)
def test_products_are_taken_on_the_integers(function, weights, shape, freeze, capfd, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_LOG", "loops")
    check(Quantized(function, *weights), (torch.randn(shape),), freeze=freeze, tolerance=1e-5)
    assert re.search(r"by \w+\(\d+\) over", capfd.readouterr().err)


def test_a_depthwise_convolution_is_right_too():
    model = Quantized(lambda *args: torch.conv2d(*args, 1, 1, 1, 12), 12, 1, 3, 3)
    check(model, (torch.randn(1, 12, 7, 7),), freeze=True, tolerance=1e-5)


@pytest.mark.parametrize("kind", [SIGNED, UNSIGNED, (-1000, 1000, torch.int16)])
def test_quantising_gives_eagers_integers(kind):
    scales, zeros = torch.rand(7) / 10, torch.randint(0, 99, (7,))

    def quantize(x):
        by_channel = ops.quantize_per_channel(x, scales, zeros, 1, *kind)
        return (
            ops.quantize_per_tensor(x, 0.013, 3, *kind),
            by_channel,
            ops.dequantize_per_channel(by_channel, scales, None, 1, *kind),
            through_bytes(x.bfloat16(), 0.05, 11, kind),
        )

    check(quantize, (torch.randn(33, 7, 5) * 3,))


@pytest.mark.parametrize("kind", [SIGNED, UNSIGNED])
def test_parameters_may_be_chosen_on_each_call(kind):
    def quantize(x):
        scale, zero = ops.choose_qparams.tensor(x, *kind[:2], 1e-7, kind[2])
        integers = ops.quantize_per_tensor.tensor(x, scale, zero, *kind)
        return (
            ops.dequantize_per_tensor.tensor(integers, scale, zero, *kind),
            ops.choose_qparams_symmetric.tensor(x, *kind[:2], 1e-7, kind[2]),
        )

    check(quantize, (torch.randn(9, 20),), (torch.rand(9, 20) + 1,), (torch.zeros(9, 20),))


def test_a_zero_point_outside_the_bytes_is_an_error():
    model = Quantized(nn.functional.linear, 8, 16)
    model.zeros[3] = 300
    with pytest.raises(RuntimeError, match="a zero point is not a value of int8"):
        torch.compile(model, backend="firesteel")(torch.randn(2, 16))
