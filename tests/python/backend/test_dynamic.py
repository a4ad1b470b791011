"""One compile serves every size, and Python numbers may change between calls."""

import pytest
import torch
import torch.nn.functional as F
from harness import ONCE_IF_RECENT, Activity, check, check_call, compile_strictly
from torch import nn


def batches(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def convolutional():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Conv2d(8, 20, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(20, 5),
    ).eval()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(24), nn.Linear(24, 72)

    def forward(self, x):
        q, k, v = self.project(self.norm(x)).unflatten(-1, (3, 2, 12)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + mixed.transpose(1, 2).flatten(2)


@pytest.mark.parametrize("freeze", [False, True])
def test_convolutions_compile_once(freeze):
    calls = batches((2, 3, 20, 24), (5, 3, 33, 17), (3, 3, 64, 65))
    check(convolutional(), *calls, dynamic=True, freeze=freeze, graphs=ONCE_IF_RECENT)


@pytest.mark.parametrize("freeze", [False, True])
def test_attention_compiles_once(freeze):
    calls = batches((4, 7, 24), (2, 2, 24), (3, 131, 24))
    check(Attention(), *calls, dynamic=True, freeze=freeze, graphs=1)


PROGRAMS = {
    "reductions": lambda x: (x.mean(0), x.var(1), x.amax(), x.logsumexp(1), x.argmax(1)),
    "slices": lambda x: x[1:, ::2] * x[:-1, :1] + x[-1, -1],
    "reshapes": lambda x: x.t().reshape(-1).cumsum(0).view(x.shape),
    "joins": lambda x: (torch.cat([x, x * 2], 1), torch.stack([x, -x]), x.repeat(2, 3)),
    "sizes as values": lambda x: x / x.shape[1] ** 0.5 + x.numel() - x.shape[0] // 2,
    "ranges": lambda x: torch.arange(x.shape[0])[:, None] + torch.ones(x.shape[1], x.shape[1])[0],
    "padding": lambda x: F.pad(x, (1, x.shape[0], 2, 0), value=3.0),
    "products": lambda x: (x @ x.t(), torch.einsum("ab,cb,cd->ad", x, x, x).tanh()),
    "masks": lambda x: x.masked_fill(torch.ones_like(x, dtype=torch.bool).tril(), -1.0),
    "sorting": lambda x: (x.sort(1), x.topk(2, 0), x.flip(0), x.roll(1, 1)),
    "norms": lambda x: (F.layer_norm(x, x.shape[1:]), F.normalize(x), F.log_softmax(x, 0)),
    "resizing": lambda x: F.interpolate(x[None, None], scale_factor=1.5, mode="bilinear"),
    "pooling": lambda x: (F.avg_pool1d(x, 2), F.adaptive_avg_pool1d(x, 1), F.max_pool1d(x, 2)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_more_compiles_than_dynamo_needs(name):
    function, calls = PROGRAMS[name], batches((5, 8), (4, 6), (17, 33), (6, 6), (40, 5))
    graphs = []
    counted = torch.compile(function, backend=lambda g, _: graphs.append(g) or g, dynamic=True)
    for args in calls:
        counted(*args)
    torch.compiler.reset()
    check(function, *calls, dynamic=True, graphs=len(graphs), tolerance=1e-4)


def test_a_size_that_changes_turns_dynamic():
    check(lambda x: x.softmax(0).sum(1), *batches((4, 3), (5, 3), (9, 3), (70, 3)), graphs=2)


def test_mark_dynamic():
    calls = batches((4, 3), (5, 3), (70, 3))
    torch._dynamo.mark_dynamic(calls[0][0], 0)
    check(lambda x: x.softmax(0).sum(1), *calls, graphs=1)


def test_an_unbacked_size_serves_zero_and_one_too():
    calls = batches((4, 3), (1, 3), (0, 3), (19, 3))
    torch._dynamo.decorators.mark_unbacked(calls[0][0], 0)
    check(lambda x: (x * 2 + 1, x.sum(0)), *calls, graphs=1)


def test_integers_that_change():
    def function(x, n):
        return x[:n] * n, torch.full((n, 2), n - 5), x.sum() // n, n * 3

    x = torch.randn(12)
    check(function, *[(x, n) for n in (2, 3, 7, 11)], graphs=2)


def test_an_integer_may_turn_negative_or_huge():
    x = torch.arange(-4, 5)
    check(lambda x, n: (x + n, x % n), *[(x, n) for n in (3, 5, -7, 2**40)], dynamic=True)


def test_floats_that_change():
    def function(x, limit):
        return x.clamp(-limit, limit) * (limit + 1), torch.where(x > limit, limit, x / limit)

    x = torch.randn(19)
    check(function, *[(x, limit) for limit in (0.2, 0.9, 1.3, 2.25, 0.05)], graphs=2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int32])
def test_a_changing_float_promotes_as_a_python_number(dtype):
    x = torch.arange(7).to(dtype)
    check(lambda x, scale: x * scale, *[(x, scale) for scale in (0.1, 1 / 3, 2.7)], graphs=2)


def test_a_float_that_an_operator_needs_as_a_constant():
    x = torch.randn(3, 8)
    check(lambda x, eps: F.layer_norm(x, (8,), eps=eps), *[(x, eps) for eps in (0.1, 0.5, 2.0)])


def test_a_tensor_that_is_used_as_a_size():
    def function(x):
        halves = torch.div(x.shape[0], 2, rounding_mode="trunc")
        result = x.new_zeros(halves + 1, 2)
        result[1:] = x.view(-1, 2)
        return result

    check(function, (torch.randn(10),))


def test_a_growing_cache():
    def function(cache, entry):
        cache = torch.cat([cache, entry], 1)
        return cache, F.scaled_dot_product_attention(entry, cache, cache)

    activity = Activity()
    compiled = compile_strictly(function)
    cache = torch.empty(0)
    for _ in range(7):
        entry = torch.randn(2, 1, 8)
        check_call(function, compiled, (cache, entry))
        cache = torch.cat([cache, entry], 1)
    assert activity.native_calls == 7
    assert activity.graphs <= 3


def test_an_integer_tensor_selects_a_row():
    def look_up(table, step):
        return table[step] * 2, table[step, step].sqrt()

    table = torch.rand(5, 4)
    check(look_up, *[(table, torch.tensor(step)) for step in (2, 3, 0, 1)], graphs=ONCE_IF_RECENT)
