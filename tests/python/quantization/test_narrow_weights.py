"""Weights take as many bytes as their dtype says, and graphs of any length share them."""

import pytest
import torch
from harness import check
from torch import nn


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(192, 384, bias=False), (2, 7, 192)),
        (lambda: nn.Conv2d(64, 192, 3, bias=False), (1, 64, 18, 18)),
    ],
)
def test_frozen_halves_stay_halves(prepared_bytes, layer, shape, dtype):
    model = layer().to(dtype)
    check(model, (torch.randn(shape, dtype=dtype),), freeze=True, tolerance=0.02)
    assert prepared_bytes() == model.weight.nbytes


@pytest.mark.parametrize("rows", [1, 5, 30])
def test_live_halves_are_not_copied(rows, capfd, monkeypatch):
    monkeypatch.setenv("FIRESTEEL_LOG", "loops")
    model = nn.Linear(192, 384).bfloat16()
    check(model, (torch.randn(rows, 192).bfloat16(),), tolerance=0.02)
    loops = capfd.readouterr().err
    assert f"bfloat16[{192 * 384}]" in loops
    assert f" float32[{192 * 384}]" not in loops


@pytest.mark.parametrize(
    ("options", "bytes_each"), [({"freeze": True}, 4), ({"quantize": "int8"}, 17 / 16)]
)
@torch.no_grad()
def test_one_copy_serves_every_number_of_rows(prepared_bytes, options, bytes_each):
    model = nn.Linear(192, 384, bias=False)
    compiled = torch.compile(model, backend="firesteel", options=options | {"fallback": False})
    for rows in (24, 1, 130, 3):
        x = torch.randn(1, rows, 192)
        torch.testing.assert_close(compiled(x), model(x), rtol=0, atol=0.05)
    # A CPU that pairs products also keeps two floats for each column, and two for the matrix.
    measures = prepared_bytes() - model.weight.numel() * bytes_each
    assert measures in (0, 8 * (model.out_features + 1))
