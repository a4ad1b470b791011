"""SafeRate lowers the loss by at least what its bound promises."""

import copy
import itertools

import pytest
import safe_rate
import torch
import torch.nn.functional as F
from torch import nn

from firesteel.bounds import SafeRate


def problem(activation=nn.Tanh, dtype=torch.float32):
    network = nn.Sequential(nn.Linear(2, 8), activation(), nn.Linear(8, 3)).to(dtype)
    points = torch.randn(32, 2, dtype=dtype)
    labels = (points[:, 0] * points[:, 1] > 0) + (points.norm(dim=1) > 1.5).long()
    return network, lambda: F.cross_entropy(network(points), labels)


def test_the_example_never_raises_the_loss_and_draws_it_beside_adam(tmp_path):
    curves = safe_rate.main([str(tmp_path / "losses.png"), "--steps", "40"])
    ours = curves.pop("SafeRate")
    assert all(after < before for before, after in itertools.pairwise(ours))
    assert ours[-1] < 0.5 * ours[0]
    assert any(
        after > before for own in curves.values() for before, after in itertools.pairwise(own)
    )
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("activation", "direction"), [(nn.ReLU, "gradient"), (nn.GELU, "adam")])
def test_the_bound_alone_keeps_each_step_safe(activation, direction):
    network, loss = problem(activation, torch.float64)
    optimizer = SafeRate(network.parameters(), direction)
    for _ in range(25):
        before = optimizer.step(loss).item()
        assert optimizer.rate > 0  # So no step was taken back.
        assert loss().item() <= optimizer.bound < before


def test_a_parabola_takes_one_step_whatever_its_scale(evaluated):
    for scale in (1, 1e4, 1e12):
        x = nn.Parameter(torch.tensor([3.0, -1.0], dtype=torch.float64))
        optimizer = SafeRate([x], "gradient")
        optimizer.step(lambda: scale * (x - 1).square().sum())  # noqa: B023
        assert x.tolist() == pytest.approx([1, 1])
        assert optimizer.rate == pytest.approx(0.5 / scale)


def test_rounding_at_the_minimum_never_raises_the_loss(evaluated):
    x, data = nn.Parameter(torch.zeros(3)), torch.randn(20, 3) + 100
    optimizer = SafeRate([x], "gradient")
    losses = [optimizer.step(lambda: (x - data).square().sum()).item() for _ in range(25)]
    assert losses == sorted(losses, reverse=True)
    torch.testing.assert_close(x.detach(), data.mean(0))


def test_it_keeps_inside_the_domain_and_leaves_kinks_that_it_starts_on(evaluated):
    x = nn.Parameter(torch.tensor([1e-3, 0.0]))
    optimizer = SafeRate([x])
    for _ in range(60):
        optimizer.step(lambda: 1e4 * x[0] - x[0].log() + x[1].relu() + (x[1] + 1e-3).square())
    assert x[0].item() == pytest.approx(1e-4, rel=0.2)
    assert x[1] < 0


def test_a_closure_may_call_backward_log_and_take_another_batch(evaluated):
    layer, unused, logged = nn.Linear(2, 1), nn.Parameter(torch.ones(2)), []
    layer.bias.requires_grad_(False)
    bias = layer.bias.clone()
    optimizer = SafeRate([*layer.parameters(), unused])
    for batch in torch.randn(11, 2).split(4):

        def closure(batch=batch):
            optimizer.zero_grad(set_to_none=False)
            loss = (layer(batch) - 1).square().mean()
            loss.backward()
            logged.append(loss.item())
            return loss.detach()

        assert optimizer.step(closure).item() == logged[-2] > logged[-1]
    assert layer.bias == bias
    assert unused.tolist() == [1, 1]


def test_its_state_resumes(evaluated):
    network, loss = problem()
    first = SafeRate(network.parameters())
    first.step(loss)
    weights, state = copy.deepcopy((network.state_dict(), first.state_dict()))
    first.step(loss)
    expected = loss()
    network.load_state_dict(weights)
    second = SafeRate(network.parameters())
    second.load_state_dict(state)
    second.step(loss)
    assert (second.rate, loss()) == (first.rate, expected)


def test_what_it_cannot_bound_leaves_the_parameters_alone():
    x = nn.Parameter(torch.ones(2))
    optimizer = SafeRate([x])
    for closure, error, words in [
        (None, TypeError, "needs a closure"),
        (lambda: x * 2, ValueError, "one finite number"),
        (lambda: x.sum().item(), TypeError, "not float"),
        (lambda: (x - 1).sqrt().sum(), ValueError, "gradient of a parameter"),
        (lambda: (x * x.floor()).sum(), NotImplementedError, "aten.floor"),
        (lambda: F.dropout(x).sum(), ValueError, "turn dropout off"),
    ]:
        with pytest.raises(error, match=words):
            optimizer.step(closure)
    assert x.tolist() == [1, 1]
    with pytest.raises(ValueError, match='"adam" or "gradient", not 0\\.1'):
        SafeRate([x], 0.1)
