"""No function crosses its bounds. Nothing here has a tolerance but the coefficients' rounding."""

import functools
import os
import random

import pytest
import torch
import torch.nn.functional as F

from firesteel.bounds import taylor_bounds

CASES = int(os.environ.get("FIRESTEEL_TEST_CASES", "80"))
SEED = os.environ.get("FIRESTEEL_TEST_SEED")

UNARY = {
    **{
        name: getattr(torch, name)
        for name in (
            *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"),
            *("sin", "cos", "tan", "atan", "asin", "acos", "sinh", "cosh", "tanh", "asinh"),
            *("atanh", "erf", "erfc", "exp2", "sigmoid", "abs", "relu", "neg", "square", "sign"),
        )
    },
    **{
        name: getattr(F, name)
        for name in (
            *("softplus", "logsigmoid", "silu", "gelu", "mish", "elu", "selu", "leaky_relu"),
            *("hardtanh", "hardswish", "hardsigmoid", "softsign", "softshrink", "hardshrink"),
        )
    },
    "cube": lambda u: u**3,
    "seventh": lambda u: u**7,
    "root": lambda u: u**1.3,
    "inverse_square": lambda u: u**-2,
    "inverse_cube": lambda u: u**-3,
    "scaled": lambda u: u * -3.7,
    "shifted": lambda u: u + 0.6,
    "third": lambda u: u / 3,
    "gelu_tanh": lambda u: F.gelu(u, approximate="tanh"),
    "steep_softplus": lambda u: F.softplus(u, beta=7),
    "early_softplus": lambda u: F.softplus(u, threshold=1),
    "log_of_sum": lambda u: (1 + u.exp()).log(),
    "repaired": lambda u: u.log().nan_to_num(5, 6, 7),
    "window": lambda u: torch.where((u > -0.5) & (u <= 1), u * u, 2.0),
    "outside": lambda u: torch.where((u < 0) | (u > 0.7), u.cos(), -u),
}
BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "logaddexp": torch.logaddexp,
    "step": lambda a, b: (a >= b).to(a.dtype),
    "choice": lambda a, b: torch.where((a > 0.2) ^ (b < 0), a, b),
    "huber": lambda a, b: F.huber_loss(a, b, reduction="none"),
}
MIXING = torch.tensor([[0.5, -1.25, 0.75], [2, 0.25, -0.5], [-1, 1, 0.125]])
# From [points, 3] to the same.
ACROSS = {
    "linear": lambda u: F.linear(u, MIXING.to(u.dtype), MIXING[0].to(u.dtype)),
    "gram": lambda u: (u[:, :, None] @ u.flip(1)[:, None, :]).mean(1),
    "softmax": lambda u: u.softmax(1),
    "log_softmax": lambda u: u.log_softmax(1),
    "logsumexp": lambda u: u.logsumexp(1, keepdim=True) + u,
    "layer_norm": lambda u: F.layer_norm(u, (3,), eps=0.25),
    "amax": lambda u: u.amax(1, keepdim=True) - u,
    "prod": lambda u: u.prod(1, keepdim=True) + u,
    "cumsum": lambda u: u.cumsum(1),
    "roll": lambda u: u.roll(1, 1),
    "index": lambda u: u[:, [2, 2, 0]],
    "index_add": lambda u: u.index_add(1, torch.tensor([1, 1, 0]), u),
    "norm": lambda u: u.norm(dim=1, keepdim=True) * u,
}


def random_function(draw, depth, is_vector):
    """The function and its formula."""
    if depth == 0:
        return (lambda x: x), "x"
    first, text = random_function(draw, depth - 1, is_vector)
    if draw.random() < 0.35:
        name, join = draw.choice(list(BINARY.items()))
        second, other = random_function(draw, draw.randrange(depth), is_vector)
        return (lambda x: join(first(x), second(x))), f"{name}({text}, {other})"
    table = ACROSS if is_vector and draw.random() < 0.5 else UNARY
    name, outer = draw.choice(list(table.items()))
    return (lambda x: outer(first(x))), f"{name}({text})"


def polynomial(coefficients, offsets, side):
    """For points [m, n] and a result that is a vector. Also gives the size of its terms."""
    *leading, ends = coefficients
    monomials, value, size = offsets.new_ones(len(offsets), 1), 0, 0
    for own in leading:
        own = own.double().reshape(len(own), -1)
        value, size = value + monomials @ own.T, size + monomials.abs() @ own.abs().T
        monomials = (monomials[:, :, None] * offsets[:, None, :]).flatten(1)
    low, high = (end.double().reshape(len(end), -1) * monomials[:, None, :] for end in ends)
    terms = torch.maximum(low, high) if side > 0 else torch.minimum(low, high)
    return value + terms.nan_to_num(0, torch.inf, -torch.inf).sum(2), size


def check_bounds(f, centre, low, high, degree):
    """`f` maps a batch of vectors. Gives the share of points where both bounds are finite."""
    bounds = taylor_bounds(lambda x: f(x[None])[0], centre, (low, high), degree)
    shares = torch.rand(96, len(centre), dtype=centre.dtype)
    shares[:16] = shares[:16].round()
    points = low + (high - low) * shares
    near = centre + (points[:24] - centre) * torch.logspace(-1, -8, 24)[:, None]
    points = torch.cat([points, near, centre[None], low[None], high[None]]).clamp(low, high)
    lower, upper = bounds.lower(points), bounds.upper(points)
    assert not (lower.isnan() | upper.isnan()).any()
    exact = f(points.double())
    for values in (exact, f(points)):
        # Overflow and underflow are no part of the promise.
        counts = (values.abs() < 1e30) & (exact.abs() > 1e-30) & (values != 0) | (exact == values)
        crosses = ((values < lower) | (values > upper)) & counts & values.isfinite()
        assert not crosses.any(), (points[crosses.any(1)][0], values[crosses][0], bounds)

    if centre.dtype == torch.float64:
        for side in (-1, 1):
            bound, size = polynomial(bounds.coefficients, points - centre, side)
            crosses = (exact - bound) * side > 1e-8 * (1 + size + exact.abs())
            assert not (crosses & exact.isfinite()).any(), (exact[crosses], bound[crosses], bounds)
    return (upper - lower).isfinite().double().mean().item()


def check_random_case(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    count = draw.choice([1, 1, 3])
    f, formula = random_function(draw, draw.randint(1, 3), count > 1)
    dtype = draw.choice([torch.float32, torch.float64])
    numbers = functools.partial(torch.tensor, dtype=dtype)
    centre = numbers(
        [draw.choice([0, 0.5, 1, draw.gauss(0, 1), draw.random()]) for _ in range(count)]
    )
    low, high = (
        centre + side * numbers([draw.choice([0, 1e-6, 0.1, 0.5, 0.5, 1, 4]) for _ in centre])
        for side in (-1, 1)
    )
    degree = draw.choice([0, 1, 2, 2, 2, 3, 5] if count == 1 else [0, 1, 2, 2, 3])
    if not f(centre[None]).isfinite().all():
        return 0
    try:
        return check_bounds(f, centre, low, high, degree)
    except Exception as error:
        raise AssertionError(
            f"FIRESTEEL_TEST_SEED={seed}: {formula} around {centre} from {low} to {high} at "
            f"degree {degree}"
        ) from error


def test_no_random_function_crosses_its_bounds(evaluated):
    finite = [check_random_case(seed) for seed in ([int(SEED)] if SEED else range(CASES))]
    assert SEED or sum(finite) > 0.6 * CASES  # Infinite bounds would hold too.


@pytest.mark.parametrize("count", [3, pytest.param(150, marks=pytest.mark.long)])
def test_nor_does_it_once_they_are_compiled(count):
    assert sum(check_random_case(seed) for seed in range(10**6, 10**6 + count)) > 0.5 * count


@pytest.mark.parametrize("tables", [UNARY, ACROSS], ids=["elementwise", "across"])
def test_each_function_has_finite_bounds_that_hold(tables, evaluated):
    centre = torch.tensor([0.3, 0.45, 0.8] if tables is ACROSS else [0.4])
    for name, f in tables.items():
        assert check_bounds(f, centre, centre - 0.1, centre + 0.05, 2) == 1, name


def attend(x, **options):
    rows = torch.stack([x, x.flip(1), x * 0.5], 1)[:, None]
    return F.scaled_dot_product_attention(rows, rows + 1, rows, **options).flatten(1)


def convolve(x):
    image = torch.arange(24.0).reshape(1, 2, 3, 4).sin().to(x.dtype)
    weights = torch.arange(16.0).reshape(4, 1, 2, 2).cos().to(x.dtype)
    results = [
        F.max_pool2d(F.conv2d(image * a + b, weights * b + a, padding=1, groups=2), 2).flatten()
        for a, b in x
    ]
    return torch.stack(results)


@pytest.mark.parametrize(
    "f",
    [
        attend,
        functools.partial(attend, is_causal=True),
        functools.partial(attend, attn_mask=torch.eye(3).logical_not()),
        convolve,
    ],
    ids=["attention", "causal", "masked", "convolution"],
)
def test_layers_have_finite_bounds_that_hold(f, evaluated):
    centre = torch.tensor([0.3, -0.6], dtype=torch.float64)
    assert check_bounds(f, centre, centre - 0.05, centre + 0.1, 2) == 1
