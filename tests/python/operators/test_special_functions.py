"""What PyTorch's table of tests leaves out: high degrees, far arguments and points on edges."""

import math

import mpmath
import pytest
import torch
from direct import check_directly, evaluated
from harness import Activity, check, compile_strictly, needs_torch

aten = torch.ops.aten

POLYNOMIALS = [
    *[f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"],
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
]


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_of_any_degree(name):
    packet = getattr(aten, f"special_{name}")
    x = [-1e90, -2.5, -1, -0.97, -0.3, 0, 0.4, 0.99, 1, 1.001, 7, math.inf, math.nan]
    x = torch.tensor(x, dtype=torch.float64)
    n = torch.tensor([-3, -0.5, 0, 1, 2, 3.7, 8, 9, 40, 41], dtype=torch.float64)
    check_directly(packet.default, x[:, None], n, tolerance=1e-9)
    for degree in (0, 5, 12, 33):
        check_directly(packet.n_scalar, x, degree, tolerance=1e-9)
    check_directly(packet.x_scalar, 0.25, n, tolerance=1e-9)


def test_a_polynomial_stops_once_it_has_overflowed():
    def polynomials(x, n):
        return torch.special.chebyshev_polynomial_u(x, n), torch.special.hermite_polynomial_h(x, n)

    x = torch.tensor([3.0, -1.5, 2.0, 4.0])
    check(polynomials, (x, torch.tensor([1e15, 1e18, 3, 129])), (x, torch.tensor([2.0, 0, 5, 1])))


def assert_exact(operator, function, *args, absolute=0.0):
    args = [torch.tensor(own, dtype=torch.float64) for own in args]
    with mpmath.workdps(30):
        exact = [float(function(*row)) for row in torch.stack(args, 1).tolist()]
    exact = torch.tensor(exact, dtype=torch.float64)
    torch.testing.assert_close(evaluated(operator, *args)[0], exact, rtol=1e-9, atol=absolute)


def test_incomplete_gamma_in_each_of_its_regions():
    rows = [
        (a, x)
        for a in (1e-30, 1e-6, 2e-5, 0.3, 1.0, 7.5, 150.0, 9999.0, 10001.0)
        for x in (a / 2, a * 0.97, a, a * 1.005, a * 1.02, a + 0.99, a + 1, a + 30)
    ]

    def lower(a, x):
        return mpmath.gammainc(a, 0, x, regularized=True)

    def upper(a, x):
        return mpmath.gammainc(a, x, mpmath.inf, regularized=True)

    assert_exact(aten.igamma.default, lower, *zip(*rows, strict=True))
    assert_exact(aten.igammac.default, upper, *zip(*rows, strict=True))


def test_incomplete_gamma_has_a_gradient_only_by_its_limit():
    a, x = torch.rand(3, 1) * 5, torch.rand(4).mul(5).requires_grad_()

    def both(a, x):
        return (torch.igamma(a, x) * 3 + torch.igammac(a, x)).sum()

    results = [function(a, x) for function in (compile_strictly(both), both)]
    torch.testing.assert_close(*[torch.autograd.grad(y, x) for y in results])
    with pytest.raises(Exception, match="igamma"):
        compile_strictly(both)(a.requires_grad_(), x).backward()


def test_waves_on_both_sides_of_where_their_series_meet():
    x = [1e-30, 0.1, 0.9, 2.5, 2.99, 3.0, 5.2, 7.24, 7.25, 12.99, 13.0, 40.0, 100.0]
    assert_exact(aten.special_bessel_y0.default, lambda x: mpmath.bessely(0, x), x, absolute=1e-10)
    assert_exact(aten.special_bessel_y1.default, lambda x: mpmath.bessely(1, x), x, absolute=1e-10)
    assert_exact(aten.special_airy_ai.default, mpmath.airyai, x)
    assert_exact(aten.special_airy_ai.default, mpmath.airyai, [-own for own in x], absolute=1e-10)


def test_logcumsumexp_of_any_length_and_its_gradients():
    def running(x):
        return x.logcumsumexp(0)

    def derivatives(function, x):
        y = function(x)
        (first,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y, first, torch.autograd.grad(first.square().sum(), x)

    activity, compiled = Activity(), compile_strictly(running, dynamic=True)
    for shape, scale in (((5, 3), 1), ((70, 2), 400)):
        x = torch.randn(shape, dtype=torch.float64).mul(scale).requires_grad_()
        torch.testing.assert_close(derivatives(compiled, x), derivatives(running, x))
    assert (activity.graphs, activity.fallbacks) == (1, set())
    x = torch.tensor([[-math.inf, -math.inf, 1, math.inf, math.inf], [0, 1, math.nan, 2, 3]])
    check(running, (x.t(),), dynamic=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_histograms_of_points_on_edges(dtype):
    x = torch.cat([torch.arange(-30, 131) / 100, torch.tensor([math.nan, math.inf])]).to(dtype)
    for bins, limits in ((10, [0.0, 1.0]), (100, [0.1, 1.1]), (7, [-0.2, 0.5]), (3, [0.5, 0.5])):
        check_directly(aten.histogram.bin_ct, x, bins, range=limits, tolerance=0)
    check_directly(aten.histogram.bin_ct, x[:-2], 40, tolerance=0)
    check_directly(aten.histogram.bin_ct, x[:0], 4)
    points, weights = x[:160].view(-1, 2), torch.rand(80, dtype=dtype)
    check_directly(aten.histogramdd.int_bins, points, 3, None, weights, True)
    with pytest.raises(RuntimeError, match="not finite"):
        evaluated(aten.histogram.bin_ct, x, 4)


def test_segments_never_leave_the_data():
    x = torch.randn(5, 2)
    for name, bounds in [
        ("lengths", [2, 4]),
        ("lengths", [-1, 3]),
        ("lengths", [2**62] * 4),
        ("offsets", [0, 6]),
        ("offsets", [3, 1, 5]),
    ]:
        with pytest.raises(RuntimeError, match=r"length|offset"):
            evaluated(
                aten.segment_reduce.default, x, "sum", unsafe=True, **{name: torch.tensor(bounds)}
            )
    for reduction in ("sum", "mean", "prod", "max", "min"):
        check_directly(
            aten.segment_reduce.default, x, reduction, offsets=torch.tensor([1, 1, 3, 4])
        )


@pytest.mark.parametrize("autodiff", ["firesteel", pytest.param("torch", marks=pytest.mark.long)])
@needs_torch("2.14", "eager takes the wrong rows' counts")
def test_bags_scale_their_gradient_by_frequency(autodiff):
    def bags(weight, indices):
        return (
            torch.nn.functional.embedding_bag(indices, weight, scale_grad_by_freq=True).sin().sum()
        )

    weight, indices = torch.randn(5, 3, requires_grad=True), torch.tensor([[0, 0, 3], [4, 0, 3]])
    functions = compile_strictly(bags, autodiff=autodiff), bags
    torch.testing.assert_close(
        *[torch.autograd.grad(f(weight, indices), weight) for f in functions]
    )
