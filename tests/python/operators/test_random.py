"""Random operators draw from the right distributions, with a generator that PyTorch seeds."""

import pytest
import torch
import torch.nn.functional as F
from harness import compile_strictly

COUNT = 20_000
WEIGHTS = [0.1, 0.0, 3.0, 0.9]

DRAWS = {
    "rand": lambda x: torch.rand_like(x),
    "rand_float64": lambda x: torch.rand(COUNT, dtype=torch.float64),
    "rand_bfloat16": lambda x: torch.rand(COUNT, dtype=torch.bfloat16),
    "randn": lambda x: torch.randn_like(x),
    "normal": lambda x: torch.normal(x + 2, 3.0),
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "randint_wide": lambda x: torch.randint(-(2**62), 2**62 + 2**61, x.shape),
    "uniform": lambda x: x.clone().uniform_(-2, 5),
    "exponential": lambda x: x.clone().exponential_(0.5),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "log_normal": lambda x: x.clone().log_normal_(0.5, 1.5),
    "geometric": lambda x: x.clone().geometric_(0.2),
    "bernoulli": lambda x: torch.bernoulli(x + 0.3),
    "dropout": lambda x: F.dropout(x + 1, 0.75),
    "dropout1d": lambda x: F.dropout1d(x[None, :, None] + 1, 0.5),
    "rrelu": lambda x: F.rrelu(x - 1, training=True),
    "multinomial": lambda x: torch.tensor(WEIGHTS).multinomial(COUNT, replacement=True),
    "multinomial_once": lambda x: (x[:, None] + torch.tensor(WEIGHTS)).multinomial(2)[:, 1],
    "neighbours": lambda x: torch.rand_like(x).diff(),
    "two_draws": lambda x: torch.rand_like(x) - torch.rand_like(x),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_distribution_is_eagers(name):
    x = torch.zeros(COUNT)
    ours, theirs = compile_strictly(DRAWS[name])(x), DRAWS[name](x)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    # Kolmogorov and Smirnov's test. Equal distributions exceed this once in 10^5 times.
    ours, theirs = (y.flatten().double().sort().values for y in (ours, theirs))
    points = torch.cat([ours, theirs])
    gaps = torch.searchsorted(ours, points) - torch.searchsorted(theirs, points)
    assert gaps.abs().max() / COUNT < 0.025


def test_the_seed_repeats_a_run_at_any_number_of_threads():
    draw = compile_strictly(lambda x: torch.randn_like(x))
    x = torch.zeros(300, 1001)
    runs = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        torch.manual_seed(7)
        runs.append([draw(x), draw(x)])
    torch.testing.assert_close(runs[0], runs[1], rtol=0, atol=0)
    assert (runs[0][0] != runs[0][1]).float().mean() > 0.99


def test_a_draw_that_is_read_twice_is_the_same_draw():
    def twice(x):
        noise = torch.rand_like(x)
        return noise + 1, noise.t().sum(0)

    shifted, totals = compile_strictly(twice)(torch.zeros(33, 17))
    torch.testing.assert_close((shifted - 1).sum(1), totals)


def test_randperm_is_a_permutation():
    order = compile_strictly(lambda x: torch.randperm(len(x)) + x)(torch.zeros(999).long())
    assert order.sort().values.tolist() == list(range(999))
    assert (order == torch.arange(999)).sum() < 10
