#!/usr/bin/env python3
"""Prints the coefficients in include/xloss/simd/exp.hpp and log.hpp, lowest power first.

Each is a weighted minimax fit, found by Lawson's iteration in 60-digit arithmetic.
"""

import math
import struct
from collections.abc import Callable, Iterable
from decimal import Decimal, getcontext

getcontext().prec = 60
POINTS = 120
ROUNDS = 40

Function = Callable[[Decimal], Decimal]


def solve(rows: list[list[Decimal]]) -> list[Decimal]:
    """Solves a positive definite system, given as its augmented matrix."""
    for i, pivot in enumerate(rows):
        for j, row in enumerate(rows):
            if j != i:
                factor = row[i] / pivot[i]
                rows[j] = [a - factor * b for a, b in zip(row, pivot)]
    return [row[-1] / row[i] for i, row in enumerate(rows)]


def dot(a: Iterable[Decimal], b: Iterable[Decimal]) -> Decimal:
    return sum((x * y for x, y in zip(a, b)), Decimal(0))


def minimax(
    function: Function, weight: Function, low: float, high: float, terms: int
) -> tuple[list[Decimal], Decimal]:
    """Returns the coefficients that minimise max |weight * (function - polynomial)|, and that maximum."""
    angles = (math.pi * (i + 0.5) / POINTS for i in range(POINTS))
    xs = [Decimal(low + (high - low) * (1 - math.cos(angle)) / 2) for angle in angles]
    columns = [[weight(x) * x**k for x in xs] for k in range(terms)]
    target = [weight(x) * function(x) for x in xs]
    emphasis = [Decimal(1)] * POINTS
    for _ in range(ROUNDS):
        stressed = [[e * c for e, c in zip(emphasis, column)] for column in columns]
        fit = solve([[dot(s, column) for column in [*columns, target]] for s in stressed])
        errors = [abs(dot(fit, row) - t) for row, t in zip(zip(*columns), target)]
        total = dot(emphasis, errors)
        emphasis = [e * error / total for e, error in zip(emphasis, errors)]
    return fit, max(errors)


def literal(value: Decimal, kind: str) -> str:
    if kind == "double":
        return repr(float(value))
    (single,) = struct.unpack("f", struct.pack("f", value))
    return f"{single:.9g}f"


def show(name: str, function: Function, weight: Function, low: float, high: float, **terms: int) -> None:
    for kind, count in terms.items():
        fit, error = minimax(function, weight, low, high, count)
        print(f"{name}, {kind}, error {error:.2g}: {', '.join(literal(c, kind) for c in fit)}")


def atanh_tail(z: Decimal) -> Decimal:
    """R(z) in log((1 + s) / (1 - s)) = 2s + s z R(z), where z = s^2."""
    s = z.sqrt()
    return (((1 + s) / (1 - s)).ln() - 2 * s) / (s * z)


if __name__ == "__main__":
    h = 0.3467  # just over log(2) / 2
    # The last place of exp(r) is twice as large above 1 as below.
    show("exp", lambda r: (r.exp() - 1) / r, lambda r: r / 2 if r > 0 else -r, -h, h, float=5, double=11)
    show("expm1", lambda r: (r.exp() - 1 - r) / r**2, abs, -h, h, float=5, double=11)
    show("log", atanh_tail, lambda z: z / 2, 0, 0.02944, float=3, double=7)
    show("log1p_unit", atanh_tail, lambda z: z / 2, 0, 1 / 9, float=4, double=10)
