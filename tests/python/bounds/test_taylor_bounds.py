"""What taylor_bounds gives for known functions, and what it refuses."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from harness import run_script

import firesteel
from firesteel.bounds import taylor_bounds

INF = math.inf


def doubles(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def last_coefficient(f, centre, region, degree=2):
    return [
        end.item() for end in taylor_bounds(f, doubles(centre), region, degree).coefficients[-1]
    ]


def series_of(f, centre, count):
    x = doubles(centre).requires_grad_()
    derivatives = [f(x)]
    for _ in range(count - 1):
        derivatives += torch.autograd.grad(derivatives[-1], x, create_graph=True)
    return [own.item() / math.factorial(k) for k, own in enumerate(derivatives)]


def test_the_example_of_the_paper_in_compiled_code():
    before = firesteel.statistics().native_calls
    bounds = taylor_bounds(lambda x: 1.5 * torch.exp(3 * x) - 25 * x**2, 0.5, (0, 1))
    value, slope, (low, high) = bounds.coefficients
    published = [0.47253323, -4.8324013, -5.5549355, 28.287888]  # Themselves rounded in float32.
    assert [own.item() for own in (value, slope, low, high)] == pytest.approx(published, rel=1e-6)
    assert 1.4999 < bounds.lower(0) <= 1.5
    assert 5.128305 <= bounds.upper(1) < 5.1285
    assert firesteel.statistics().native_calls == before + 4


SHARP = [
    *((f, 0.5, (0.1, 3), d) for f in (torch.exp, torch.log, torch.sqrt) for d in (1, 2, 3, 6)),
    *((f, 0.5, (0.1, 3), 2) for f in (torch.expm1, torch.log1p, torch.reciprocal, torch.log2)),
    *((F.softplus, centre, (-7, 30), 2) for centre in (-6.5, -1, 0, 2.5, 12)),
    *((f, 1, (-3, 2), 2) for f in (F.logsigmoid, torch.relu, torch.abs)),
    (lambda x: torch.logaddexp(x, doubles(1)), 0, (-5, 5), 2),
    (lambda x: x**-2.5, 2, (0.5, 3), 3),
    (torch.exp, 0, (0, 2), 2),
    (torch.cos, 0, (-1, 2), 2),
    (torch.sigmoid, 0.2, (-1, 1), 2),
    (torch.tanh, 2, (1, 5), 2),
    (torch.erf, 0, (-0.5, 0.5), 2),
    (torch.atan, 2, (1, 50), 2),
]


def test_the_remainders_of_single_functions_are_sharp(evaluated):
    for f, centre, region, degree in SHARP:
        terms = series_of(f, centre, degree + (f not in (torch.relu, torch.abs)))
        x = torch.linspace(*region, 20001, dtype=torch.float64)
        x = x[(x - centre).abs() > 0.02]
        rest = f(x) - sum(term * (x - centre) ** k for k, term in enumerate(terms[:degree]))
        ratios = [*(rest / (x - centre) ** degree).aminmax(), *terms[degree:]]
        expected = pytest.approx([float(min(ratios)), float(max(ratios))], rel=1e-4, abs=1e-9)
        assert last_coefficient(f, centre, region, degree) == expected, (f, centre, degree)


@pytest.mark.parametrize("f", [torch.tanh, torch.erf, torch.atan, torch.sigmoid, torch.sin])
def test_at_the_highest_degree_the_remainder_spans_the_next_term(f, evaluated):
    import mpmath

    exact = getattr(mpmath, f.__name__)
    *leading, (low, high) = taylor_bounds(f, doubles(0.3), (-6, 6), 16).coefficients
    terms = [float(own) for own in mpmath.taylor(exact, 0.3, 15)]
    assert [own.item() for own in leading] == pytest.approx(terms, rel=1e-8)
    with mpmath.workdps(80):
        precise = mpmath.taylor(exact, 0.3, 15)[::-1]
        for step in (-6, -1, -0.1, 0.05, 0.5, 5):
            rest = exact(mpmath.mpf(0.3) + step) - mpmath.polyval(precise, step)
            assert low.item() <= rest / mpmath.mpf(step) ** 16 <= high.item() < 1


def test_a_tiny_region_loses_nothing_to_cancellation(evaluated):
    for width in (0, 1e-300, 1e-12, 1e-7):
        assert last_coefficient(torch.exp, 0, (-width, width), 3) == pytest.approx([1 / 6] * 2)


@pytest.mark.parametrize(
    ("f", "centre", "region", "degree", "expected"),
    [
        (torch.log, 1, (0, 2), 2, [-INF, math.log(2) - 1]),
        (torch.reciprocal, 1, (0, 2), 2, [0.5, INF]),
        (lambda x: 1 / (2 - x), 1, (0, 2), 2, [0.5, INF]),
        (torch.reciprocal, -1, (-2, 0), 2, [-INF, INF]),  # At 0 itself it is +inf.
        (lambda x: 1 / -x, -1, (-2, 0), 2, [-INF, INF]),  # And this is -inf.
        (torch.reciprocal, 1, (-1, 2), 2, [-INF, INF]),
        (torch.sqrt, 1, (0, 4), 2, [-0.5, -1 / 18]),
        (torch.sqrt, 1, (-5, 4), 2, [-0.5, -1 / 18]),
        (torch.sqrt, 0, (0, 4), 2, [-INF, INF]),
        (torch.abs, 0, (-1, 2), 1, [-1, 1]),
        (torch.abs, 0, (-1, 2), 2, [-INF, INF]),
        (torch.abs, 0, (0, 2), 2, [0, 0]),
        (torch.sign, 0, (-1, 2), 1, [-INF, INF]),
        (torch.sign, 1, (-1, 2), 2, [-2, 0]),
        (torch.exp, 0, (-INF, 0), 2, [0, 0.5]),
        (torch.exp, 0, (0, 1000), 2, [0.5, INF]),
        (F.softplus, 0, (-INF, INF), 2, [0, 0.125]),
        (torch.sin, 1, (0, 2), 0, [0, 1]),
        (lambda x: x ** doubles(2), 1, (-1, 2), 2, [-INF, INF]),
    ],
)
def test_poles_kinks_and_endless_regions(f, centre, region, degree, expected, evaluated):
    assert last_coefficient(f, centre, region, degree) == pytest.approx(expected, abs=1e-9)


def test_the_bounds_stay_finite_around_a_kink_at_the_centre(evaluated):
    bounds = taylor_bounds(torch.relu, 0, (-1, 1))
    x = torch.tensor([-1, 0, 0.5])
    torch.testing.assert_close(bounds.upper(x), x.relu())
    torch.testing.assert_close(bounds.lower(x), -(-x).relu())


def test_a_vector_centre_gives_the_jacobian_and_an_interval_about_the_hessian():
    def f(x):
        return torch.stack([(x[0] * x[1]).exp(), x[0] / x[1], x.sum()])

    centre = doubles([0.5, 2])
    bounds = taylor_bounds(f, centre, (centre - 1e-3, centre + 1e-3))
    value, jacobian, (low, high) = bounds.coefficients
    torch.testing.assert_close((value, jacobian), (f(centre), torch.func.jacrev(f)(centre)))
    hessian = torch.func.jacrev(torch.func.jacrev(f))(centre)
    for end in (low, high):
        torch.testing.assert_close(end + end.mT, hessian, rtol=0.02, atol=0.02)
    assert bounds.upper(centre.expand(4, 5, 2)).shape == (4, 5, 3)
    assert bounds.lower(torch.zeros(0, 2)).shape == (0, 3)
    assert bounds.lower([0.5, 3]).tolist() == [-INF] * 3
    with pytest.raises(ValueError, match=r"\[3\], must end with the centre's, \[2\]"):
        bounds.lower(torch.zeros(3))


def test_the_ends_of_the_region_count_as_typed_and_as_rounded(evaluated):
    bounds = taylor_bounds(torch.exp, 0.7, (0.7, 1.1))
    for ends in (torch.tensor([0.7, 1.1]), doubles([0.7, 1.1])):
        assert (bounds.upper(ends) - bounds.lower(ends) < 0.1).all()


def test_writes_in_place_masks_and_what_does_not_depend_on_x(evaluated):
    mask = torch.tensor([True, False, True])

    def f(x):
        y, scale = torch.tensor([1.0, 2.0, 3.0]), torch.ones_like(x)
        y[2] = x.mul_(2)
        first = y * scale
        scale += torch.tensor(3.0).lgamma().exp().round().item()
        return (first * scale)[mask].sum()

    value, slope, _ = taylor_bounds(f, 1, (0, 2)).coefficients
    assert (value, slope) == (9, 6)


def test_bounds_keep_to_the_weights_that_they_were_made_with(evaluated):
    layer = torch.nn.Linear(1, 1)
    bounds = taylor_bounds(layer, torch.zeros(1), (-1, 1))
    expected = layer(torch.ones(1)).detach()
    torch.nn.init.constant_(layer.weight, 50)
    torch.testing.assert_close(bounds.upper(torch.ones(1)), expected)


@pytest.mark.filterwarnings("ignore:Firesteel compiled nothing")
@pytest.mark.parametrize("compile_it", [firesteel.compile, torch.compile(backend="firesteel")])
def test_it_sees_through_a_compiled_function(compile_it, evaluated):
    compiled = compile_it(lambda x: x.exp() * 2)
    with torch.no_grad():
        compiled(torch.tensor(0.0)), compiled(torch.tensor(0.0))
        assert taylor_bounds(compiled, 0, (0, 1)).coefficients[1] == 2


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (torch.floor, NotImplementedError, "no rule for aten.floor.default at test_taylor_bounds"),
        (lambda x: x.sort().values, NotImplementedError, "no rule for aten.sort"),
        (lambda x: x.long() * 1.0, NotImplementedError, "no rule for aten._to_copy"),
        (lambda x: x.diag().det(), NotImplementedError, "no rule for aten._linalg_det"),
        (lambda x: x if x[0] > 0 else -x, ValueError, "reads a tensor that varies"),
        (lambda x: x * math.exp(x[0]), ValueError, "reads a tensor that varies"),
        (lambda x: x * x.tolist()[0], ValueError, "tolist at test_taylor_bounds"),
        (lambda x: torch.from_numpy(x.numpy() * 2), ValueError, "numpy at"),
        (lambda x: torch.tensor([x[0], x[1]]), ValueError, "torch.tensor of a list"),
        (lambda x: torch.Tensor([x[0], x[1]]), ValueError, "reads a tensor that varies"),
        (lambda x: x * len(x[x > 0]), ValueError, "indexing by a mask"),
        (lambda x: x + torch.rand(2), ValueError, "random numbers"),
        (F.dropout, ValueError, "random numbers"),
        (lambda x: x * torch.rand_like(x), ValueError, "random numbers"),
        (lambda x, total=torch.ones(2): total.add_(x), ValueError, "also writes"),  # noqa: B008
        (lambda x: x * random.random(), ValueError, "a second call"),
        (lambda x: ThreadPoolExecutor().submit(x.exp).result(), ValueError, "in this thread"),
        (lambda x: (-x).log(), ValueError, "not finite at the centre"),
        (lambda x: (x, x), TypeError, "one floating-point tensor, not tuple"),
        (lambda x: x > 0, TypeError, "not torch.bool"),
    ],
)
def test_a_function_that_cannot_be_bounded_is_refused(f, error, words, evaluated):
    with pytest.raises(error, match=words):
        taylor_bounds(f, [0.5, 1], (-1, 2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((3, (0, 1)), "must lie in the trust region"),
        ((0.5, (1, 0)), "must lie in the trust region"),
        ((0.5, (0, math.nan)), "must lie in the trust region"),
        ((math.nan, (0, 1)), "finite numbers"),
        ((0.5, 1), "must be a pair"),
        (([0, 0], ([0, 0, 0], 1)), r"centre's shape \[2\]"),
        ((0.5, (0, 1), -1), "from 0 to 16"),
        ((0.5, (0, 1), 10**30), "from 0 to 16"),
        ((torch.zeros(1000), (0, 1)), "1000 variables at degree 2"),
    ],
)
def test_bad_arguments_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        taylor_bounds(torch.exp, *arguments)


def test_the_subpackages_load_on_first_use():
    run_script(
        "import sys, firesteel\n"
        "assert 'firesteel.bounds' not in sys.modules and not hasattr(firesteel, 'other')\n"
        "assert firesteel.ctc.Decoder and 'torch' not in sys.modules"
    )
