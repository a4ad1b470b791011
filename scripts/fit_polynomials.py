"""Fits the polynomials of the vector maths functions and prints their coefficients.

    python scripts/fit_polynomials.py > src/backends/math/coefficients.h
    clang-format-19 -i src/backends/math/coefficients.h

Each fit is a Remez exchange on a fixed grid, in 60-digit arithmetic. It minimises the largest
relative error of the function that the polynomial is a part of.
"""

import itertools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpmath import mp

Real = Any  # mpmath has no type annotations.
Function = Callable[[Real], Real]

mp.dps = 60
GRID_POINTS = 600
ROUNDS = 12
ERFC_PIVOT = 3


@dataclass(frozen=True)
class Fit:
    """`target` on [low, high]. An error in it, times `weight`, is the function's relative error."""

    name: str
    formula: str
    target: Function
    weight: Function
    low: Real
    high: Real


def polynomial(coefficients: list[Real], x: Real) -> Real:
    return mp.polyval(coefficients[::-1], x) if coefficients else 0


def alternating_extremes(errors: list[Real], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    extremes = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(extremes) > count:
        extremes.pop(0 if abs(errors[extremes[0]]) < abs(errors[extremes[-1]]) else -1)
    return extremes


def remez(fit: Fit, above: int, below: int = 0) -> tuple[list[Real], list[Real], Real]:
    """Returns P with `above` terms, Q with 1 and `below` more, and the largest error of P / Q."""
    middle, half = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - half * mp.cospi((i + 0.5) / GRID_POINTS) for i in range(GRID_POINTS)]
    wanted = [fit.target(x) for x in grid]
    weights = [abs(fit.weight(x)) for x in grid]
    count = above + below + 1
    points = [(2 * i + 1) * GRID_POINTS // (2 * count) for i in range(count)]
    q = [mp.one]
    for _ in range(ROUNDS):
        # The level of the error multiplies Q, so a quotient takes a few passes to settle.
        for _ in range(6 if below else 1):
            rows = [
                [grid[i] ** k for k in range(above)]
                + [-wanted[i] * grid[i] ** (k + 1) for k in range(below)]
                + [(-1) ** turn * polynomial(q, grid[i]) / weights[i]]
                for turn, i in enumerate(points)
            ]
            solution = list(mp.lu_solve(rows, [wanted[i] for i in points]))
            p, q = solution[:above], [mp.one, *solution[above:-1]]
        errors = [
            (polynomial(p, x) / polynomial(q, x) - y) * weight
            for x, y, weight in zip(grid, wanted, weights, strict=True)
        ]
        points = alternating_extremes(errors, count)
    return p, q, max(map(abs, errors))


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_tail(name: str, formula: str, function: Function, head: list[Real], end: Real) -> Fit:
    """The series of an odd function after its first terms, `head`, as a polynomial in x^2."""
    power = 2 * len(head) + 1
    return Fit(
        name,
        formula,
        of_square(lambda x: (function(x) - x * polynomial(head, x * x)) / x**power),
        of_square(lambda x: x**power / function(x)),
        0,
        end**2,
    )


def erfc_fit(end: int) -> Fit:
    def scaled(t: Real) -> Real:
        x = ERFC_PIVOT * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (2 * x + 1)

    formula = f"erfc(x) = exp(-x^2) P((x - {ERFC_PIVOT}) / (x + {ERFC_PIVOT})) / (2 x + 1)"
    high = mp.mpf(end - ERFC_PIVOT) / (end + ERFC_PIVOT)
    return Fit("Erfc", formula, scaled, lambda t: 1 / scaled(t), -1, high)


def print_array(name: str, numbers: list[Real], bits: int) -> None:
    def show(number: Real) -> str:
        if bits == 64:
            return repr(float(number))
        return f"{struct.unpack('f', struct.pack('f', float(number)))[0]:.9e}"

    print(f"inline constexpr std::array k{name}{bits} = {{{', '.join(map(show, numbers))}}};")


def print_fit(fit: Fit, bits: int, above: int, below: int = 0) -> None:
    p, q, error = remez(fit, above, below)
    span = f"[{float(fit.low):.4g}, {float(fit.high):.4g}]"
    print(f"\n// {fit.formula}; P on {span}, error {float(error):.1e}.")
    print_array(fit.name + ("Above" if below else ""), p, bits)
    if below:
        print_array(fit.name + "Below", q, bits)


def print_parts(name: str, number: Real, bits: int, widths: list[int]) -> None:
    """Splits `number` into positive parts of `widths` digits, and a last one for the rest."""
    parts = []
    for width in widths:
        unit = mp.ldexp(1, mp.frexp(number)[1] - width)
        parts.append(mp.floor(number / unit) * unit)
        number -= parts[-1]
    print_array(name, [*parts, number], bits)


def main() -> None:
    print("// Written by scripts/fit_polynomials.py. Constant terms come first. Names end in the")
    print("// width of the floats that they serve; errors are relative, before any rounding.")
    print("#pragma once\n\n#include <array>\n\nnamespace firesteel::math::coefficients {\n")
    print("// Sums whose leading parts are short, so that their products with a count are exact.")
    print_parts("LogOfTwo", mp.ln2, 32, [15])
    print_parts("LogOfTwo", mp.ln2, 64, [40])
    print_parts("ShortHalfPi", mp.pi / 2, 64, [30])
    print_parts("HalfPi", mp.pi / 2, 64, [30, 30, 30])
    print(f"\ninline constexpr double kErfcPivot = {ERFC_PIVOT};")

    reach = mp.ln2 / 2 * 1.001
    exp = Fit(
        "Exp",
        "exp(x) = 1 + x + x^2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        -reach,
        reach,
    )
    quick_exp = Fit(
        "QuickExp",
        "exp(x) = 1 + x P(x)",
        lambda x: mp.expm1(x) / x,
        lambda x: x / mp.exp(x),
        -reach,
        reach,
    )
    cos = Fit(
        "Cos",
        "cos(x) = 1 + x^2 P(x^2)",
        of_square(lambda x: (mp.cos(x) - 1) / x**2),
        of_square(lambda x: x**2 / mp.cos(x)),
        0,
        (mp.pi / 4) ** 2,
    )
    ratio_end = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)

    def log_ratio(x: Real) -> Real:
        return 2 * mp.atanh(x)

    log = odd_tail("Log", "log((1 + x) / (1 - x)) = 2 x + x^3 P(x^2)", log_ratio, [2], ratio_end)
    long_formula = "log((1 + x) / (1 - x)) = 2 x + 2 x^3 / 3 + x^5 P(x^2)"
    long_log = odd_tail("LongLog", long_formula, log_ratio, [2, mp.mpf(2) / 3], ratio_end)
    sin = odd_tail("Sin", "sin(x) = x + x^3 P(x^2)", mp.sin, [1], mp.pi / 4)
    atan = odd_tail("Atan", "atan(x) = x + x^3 P(x^2)", mp.atan, [1], 1)

    for fit, terms32, terms64 in [
        (exp, 5, 11),
        (log, 3, 7),
        (sin, 3, 6),
        (cos, 4, 7),
        (atan, 8, 20),
    ]:
        print_fit(fit, 32, terms32)
        print_fit(fit, 64, terms64)
    print_fit(quick_exp, 32, 5)
    print_fit(long_log, 64, 7)
    print_fit(erfc_fit(11), 32, 10)
    print_fit(erfc_fit(28), 64, 24)
    print_fit(odd_tail("Erf", "erf(x) = x P(x^2)", mp.erf, [], 1), 64, 12)
    print_fit(odd_tail("Erf", "erf(x) = x P(x^2) / Q(x^2)", mp.erf, [], 3.875), 32, 6, 5)
    print_fit(odd_tail("Tanh", "tanh(x) = x P(x^2) / Q(x^2)", mp.tanh, [], 9), 32, 5, 4)
    print("\n}  // namespace firesteel::math::coefficients")


if __name__ == "__main__":
    main()
