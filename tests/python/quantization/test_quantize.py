"""options={"quantize": "int8"}: near float32, in less memory, and never silently without effect."""

import warnings

import pytest
import torch
from harness import Activity
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

import firesteel


def in_int8(model, **settings):
    options = {"quantize": "int8", "fallback": False}
    return torch.compile(model, backend="firesteel", options=options, **settings)


def error_of(actual, expected):
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


@torch.no_grad()
def check_near(model, *inputs, products, tolerance=0.02, **settings):
    activity, before = Activity(), firesteel.statistics().quantized_products
    compiled = in_int8(model.eval(), fullgraph=True, **settings)
    for x in inputs:
        assert 1e-4 < error_of(compiled(x), model(x)) < tolerance
    assert activity.native_calls == len(inputs)
    assert firesteel.statistics().quantized_products - before == products
    return compiled


def perceptron():
    return nn.Sequential(nn.Linear(96, 200), nn.GELU(), nn.Linear(200, 24), nn.Linear(24, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_linear_layers_stay_near_their_floats(dtype):
    inputs = [torch.randn(3, rows, 96, dtype=dtype) for rows in (7, 2, 40)]
    check_near(perceptron().to(dtype), *inputs, products=2, dynamic=True)


@torch.no_grad()
def test_int4_is_nearer_than_rounding_by_each_groups_peak():
    layer, x = nn.Linear(256, 96, bias=False), torch.randn(40, 256)
    nn.init.normal_(layer.weight)
    groups = layer.weight.unflatten(1, (-1, 32))
    scales = groups.gather(2, groups.abs().argmax(2, keepdim=True)) / -8
    by_peak = x @ ((groups / scales).round().clamp(-8, 7) * scales).flatten(1).T
    options = {"quantize": "int4", "fallback": False}
    error = error_of(torch.compile(layer, backend="firesteel", options=options)(x), layer(x))
    assert 0.03 < error < 0.97 * error_of(by_peak, layer(x))


def test_convolutions_stay_near_their_floats():
    model = nn.Sequential(
        nn.Conv2d(3, 64, 3),
        nn.ReLU(),
        nn.Conv2d(64, 128, 3, padding=1),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Conv2d(128, 20, 1, stride=2),
    )
    check_near(model, torch.randn(2, 3, 18, 17), products=2)


@pytest.mark.parametrize(
    ("rows", "factor"),
    [
        (1, 1e3),
        (1, 1e20),
        (40, 1e3),
        (300, 1e3),
        (1, 1e-4),
        (300, 0.0),
        (300, 1e-15),
        (1, torch.inf),
        (1, torch.nan),
    ],
)
@torch.no_grad()
def test_unusual_rows_of_weights_cost_no_output_its_accuracy(rows, factor):
    layer, x = nn.Linear(64, 512, bias=False), torch.randn(170, 64)
    layer.weight[:rows] *= factor
    actual, expected = in_int8(layer)(x).double(), layer(x).double()
    finite = expected.isfinite().all(0)
    assert torch.equal(actual.isfinite().all(0), finite)
    errors, sizes = (actual - expected).norm(dim=0), expected.norm(dim=0)
    assert (errors <= 0.025 * sizes)[finite].all()


def test_an_outlier_coarsens_only_its_own_block():
    layer = nn.Linear(1024, 64, bias=False)
    with torch.no_grad():
        layer.weight[:, :64] = 0
    x = torch.randn(5, 1024)
    x[:, 3] = 1e4
    check_near(layer, x, products=1)


def test_a_head_that_is_tied_to_the_embedding_is_quantised():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(1001, 64)

        def forward(self, tokens):
            return self.table(tokens).tanh() @ self.table.weight.T

    check_near(Tied(), torch.randint(1001, (2, 3)), products=1)


@torch.no_grad()
def test_zeros_and_numbers_that_are_not_finite_stay_in_their_rows():
    layer = nn.Linear(128, 32)
    x = torch.randn(5, 128)
    x[0], x[1, 70], x[2, 5] = 0, torch.nan, torch.inf
    x[3] *= 1e30
    result = in_int8(layer)(x)
    assert torch.equal(result[0], layer.bias)
    assert result[1].isnan().all()
    assert not result[2].isfinite().any()
    assert max(error_of(result[row], layer(x)[row]) for row in (3, 4)) < 0.02


@torch.no_grad()
def test_changed_weights_are_quantised_again():
    model, x = perceptron(), torch.randn(4, 96)
    compiled = check_near(model, x, products=2)
    model[0].weight.neg_()
    assert error_of(compiled(x), model(x)) < 0.02


@torch.no_grad()
def test_a_model_with_nothing_to_quantise_says_so():
    model, x = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 4)), torch.randn(2, 8)
    with pytest.warns(UserWarning, match="nothing to quantise"):
        torch.testing.assert_close(in_int8(model)(x), model(x))


@torch.no_grad()
def test_a_graph_break_does_not_make_it_say_so():
    layer = nn.Linear(64, 64)

    def broken(x):
        x = x.sin()
        torch._dynamo.graph_break()
        x = layer(x)
        torch._dynamo.graph_break()
        return x.cos()

    activity = Activity()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Firesteel")
        in_int8(broken)(torch.randn(2, 64))
    assert activity.graphs == 3


def test_a_graph_that_needs_gradients_keeps_its_floats():
    model, x = perceptron(), torch.randn(4, 96)
    with pytest.warns(UserWarning, match="torch.no_grad"):
        torch.testing.assert_close(in_int8(model)(x), model(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int2"}, "must be 'int8' or 'int4', not 'int2'"),
        ({"quantize": True}, "must be 'int8'"),
        ({"quantize": "int8", "freeze": False}, "'freeze' cannot be False"),
    ],
)
def test_bad_schemes_are_refused(options, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        torch.compile(perceptron(), backend="firesteel", options=options)(torch.randn(1, 96))
