"""bfloat16 models, autocast and options={"precision": "bfloat16"} are as near as eager's are."""

import copy

import pytest
import torch
from harness import Activity
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed


def compiled(model, **options):
    options = {"fallback": False} | options
    return torch.compile(model, backend="firesteel", options=options, fullgraph=True)


def error_of(actual, expected):
    return float((actual.detach().double() - expected.detach()).norm() / expected.detach().norm())


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, activation="gelu", norm_first=True)
    return layer, torch.randn(20, 2, 64)


def convolutions():
    layers = [nn.Conv2d(3, 32, 3), nn.GELU(), nn.Conv2d(32, 33, 3, padding=1), nn.GELU()]
    layers += [nn.Conv2d(33, 33, 3, groups=33), nn.Conv2d(33, 24, 1, stride=2)]
    return nn.Sequential(*layers), torch.randn(2, 3, 14, 15)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("make", [transformer, convolutions])
@torch.no_grad()
def test_the_error_is_no_larger_than_autocasts(make, freeze):
    model, x = make()
    with torch.autocast("cpu", torch.bfloat16):
        by_autocast = model(x)
    activity = Activity()
    result = compiled(model, precision="bfloat16", freeze=freeze)(x)
    assert result.dtype == torch.float32
    assert activity.native_calls == 1
    assert error_of(result, model(x)) <= error_of(by_autocast, model(x))


@torch.no_grad()
def test_frozen_weights_are_rounded_only_on_request():
    model, x = nn.Linear(64, 48), torch.randn(20, 64)
    assert error_of(compiled(model, freeze=True)(x), model(x)) < 1e-6
    assert 1e-4 < error_of(compiled(model, freeze=True, precision="bfloat16")(x), model(x)) < 5e-3


@torch.no_grad()
def test_positions_keep_their_digits():
    def angles(frequencies, positions):
        return (frequencies[:, None] @ positions[None, :].float()).cos()

    arguments = 1e4 ** -torch.linspace(0, 1, 32), torch.arange(3000, 3040)
    torch.testing.assert_close(
        compiled(angles, precision="bfloat16")(*arguments), angles(*arguments)
    )


@torch.no_grad()
def test_the_precision_of_matrices_is_followed_from_call_to_call():
    model, x = nn.Linear(64, 48), torch.randn(80, 64)
    exact, by_option = model(x), compiled(copy.deepcopy(model), precision="bfloat16")(x)
    fast, results = compiled(model), {}
    try:
        for precision in ("medium", "high", "highest"):
            torch.set_float32_matmul_precision(precision)
            results[precision] = fast(x)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(results["medium"], by_option)
    assert error_of(results["high"], exact) < 2e-5
    assert error_of(results["highest"], exact) < 1e-6


def gradients(model, run, x):
    loss = run(x).float().square().sum()
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, [*model.parameters()])])


@pytest.mark.parametrize("make", [transformer, convolutions])
def test_training_under_autocast_is_as_near_as_eager(make):
    model, x = make()

    def forward(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model(x)

    exact = gradients(model, model, x)
    activity = Activity()
    error = error_of(gradients(model, compiled(forward), x), exact)
    assert activity.native_calls == 2
    assert error < 1.2 * error_of(gradients(model, forward, x), exact)


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_a_bfloat16_model_serves_any_number_of_rows(freeze):
    model = nn.Sequential(nn.Linear(75, 530), nn.GELU(), nn.Linear(530, 33)).bfloat16()
    exact, fast = copy.deepcopy(model).float(), compiled(model, freeze=freeze)
    for rows in (40, 3, 1, 29):
        x = torch.randn(rows, 75).bfloat16()
        assert error_of(fast(x), exact(x.float())) < 8e-3


@pytest.mark.parametrize("causal", [False, True])
@torch.no_grad()
def test_bfloat16_attention_with_large_scores_is_as_near_as_eager(causal):
    def attend(*heads):
        return nn.functional.scaled_dot_product_attention(*heads, is_causal=causal)

    heads = [(4 * torch.randn(1, 2, 37, 48)).bfloat16() for _ in range(3)]
    exact = attend(*(head.double() for head in heads))
    assert error_of(compiled(attend)(*heads), exact) < 1.3 * error_of(attend(*heads), exact)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "float16"}, "must be 'float32' or 'bfloat16', not 'float16'"),
        ({"precision": "bfloat16", "check": True}, "'check' cannot go with precision"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        compiled(torch.sin, **options)(torch.ones(2))
