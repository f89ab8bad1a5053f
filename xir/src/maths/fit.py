"""Fits the polynomials. Needs mpmath, numpy and scipy.

Run `python fit.py > coefficients.rs`, then `cargo fmt`.
A fit that moves any bit raises the version in docs/numerics.md.
"""

import sys
from collections.abc import Callable

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.prec = 1400
CHUNKS = [int(2 / mp.pi * 2 ** (52 * i)) % 2**52 for i in range(1, 24)]
mp.mp.prec = 200

Function = Callable[[mp.mpf], mp.mpf]


def minimax(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The x that makes the largest entry of |matrix @ x - target| least."""
    q, r = np.linalg.qr(matrix)
    scale, ones = abs(target).max(), np.ones((len(target), 1))
    solution = linprog(
        [0] * len(r) + [1],
        A_ub=np.block([[q, -ones], [-q, -ones]]),
        b_ub=np.r_[target, -target] / scale,
        bounds=(None, None),
    )
    return np.linalg.solve(r, scale * solution.x[:-1])


def fit(
    name: str,
    doc: str,
    degree: int,
    span: tuple[float, float],
    target: Function,
    weight: Function,
    variable: Function = lambda x: x,
    fixed: tuple[float, ...] = (),
) -> None:
    """Fits `target(x)` by a polynomial in `variable(x)` whose lowest coefficients are `fixed`.

    The others are rounded one by one, lowest first, and the rest refitted to make up for each.
    """
    low, high = span
    nodes = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / 600) ** 2 for i in range(300)]
    matrix = np.array([[weight(x) * variable(x) ** k for k in range(degree + 1)] for x in nodes])
    goal = np.array([weight(x) * target(x) for x in nodes])
    rounded = np.float32 if name.endswith("F32") else float
    c = np.array([mp.mpf(v) for v in fixed + (0,) * (degree + 1 - len(fixed))])
    for k in range(len(fixed), degree + 1):
        for _ in range(3):
            c[k:] += minimax(matrix[:, k:].astype(float), (goal - matrix @ c).astype(float))
        c[k] = mp.mpf(float(rounded(float(c[k]))))
    print(f"{name}: weighted error {float(abs(goal - matrix @ c).max()):.2e}", file=sys.stderr)
    values = ", ".join(str(rounded(float(v))).replace("e-0", "e-") for v in c)
    print(f"\n/// {doc}\npub const {name}: &[f64] = &[{values}];")


def square(x: mp.mpf) -> mp.mpf:
    return x * x


def exp_weight(r: mp.mpf) -> mp.mpf:
    """One over the error that f32 can afford at `r`: 1.9 ulp, less what the roundings take."""
    ulp = 2.0**-24 if r < 0 else 2.0**-23
    reduction = 2 ** (mp.floor(mp.log(abs(r), 2)) - 24) * mp.exp(r) / ulp
    return 1 / (ulp * (1.9 - reduction - (1 + abs(r) + r * r / 2) / 2))


def exp_fits() -> None:
    span, doc = (-0.34665, 0.34665), "`exp(r)` for `|r| <= ln(2) / 2`."
    fit("EXP_F32", doc, 5, span, mp.exp, exp_weight, fixed=(1,))
    fit("EXP_F64", doc, 11, span, mp.exp, lambda r: mp.exp(-r), fixed=(1, 1))
    fit(
        "EXP_WIDE", "The same, for `f32` powers.", 7, span, mp.exp, lambda r: mp.exp(-r), fixed=(1,)
    )
    doc = "`4 * exp(-r)` for `|r| <= ln(2) / 2`."
    for name, degree in ("SIGMOID_F32", 5), ("SIGMOID_F64", 11):
        fit(name, doc, degree, span, lambda r: 4 * mp.exp(-r), lambda r: mp.exp(r) / 4, fixed=(4,))
    doc = "`tanh(r) / r` in `r^2`, for `|r| <= ln(2) / 4`."
    for name, degree in ("TANH_F32", 2), ("TANH_F64", 6):
        fit(name, doc, degree, (0, 0.17333), lambda r: mp.tanh(r) / r, lambda r: 1, square, (1,))


def log_fits() -> None:
    def tail(s: mp.mpf) -> mp.mpf:
        return 2 * (mp.atanh(s) - s) / s**3

    span, doc = (0, 0.17158), "`2 * (atanh(s) - s) / s^3` in `s^2`, for `|s| <= 3 - sqrt(8)`."
    for name, degree in ("LOG_F32", 2), ("LOG_F64", 6):
        fit(name, doc, degree, span, tail, lambda s: s * s / 2, square)
    fit("LOG_WIDE", "The same, for `f32` powers.", 3, span, tail, lambda s: s * s / 2, square)
    doc = "The same less 2/3, over `s^2`, for `f64` powers."
    fit(
        "LOG_LONG",
        doc,
        7,
        span,
        lambda s: (tail(s) - mp.mpf(2) / 3) / s**2,
        lambda s: s**4 / 2,
        square,
    )


def erf_fits() -> None:
    def tangent(x: mp.mpf) -> mp.mpf:
        return 0.75 * mp.erf(x) / mp.sqrt(1 - mp.erf(x) ** 2) / x

    def scaled_tail(t: mp.mpf) -> mp.mpf:
        x = 2.5 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x)

    doc = "`0.75 * tan(asin(erf(x))) / x` in `x^2`, for `|x| <= 4`."
    fit("ERF_F32", doc, 8, (0, 4), tangent, lambda x: (1 - mp.erf(x) ** 2) / tangent(x), square)
    doc = "`erf(x) / x - 1` in `x^2`, for `|x| <= 1`."
    fit(
        "ERF_NEAR_F64",
        doc,
        11,
        (0, 1),
        lambda x: mp.erf(x) / x - 1,
        lambda x: x / mp.erf(x),
        square,
    )
    doc = "`erfc(x) * exp(x^2)` in `(x - 2.5) / (x + 2.5)`, for `1 <= x <= 6`."
    fit(
        "ERF_FAR_F64",
        doc,
        12,
        (-3 / 7, 7 / 17),
        scaled_tail,
        lambda t: mp.exp(-((2.5 * (1 + t) / (1 - t)) ** 2)),
    )


def trig_fits() -> None:
    # A rounded 2 / pi can pick the farther quadrant, so the spans are wider than pi / 4.
    for suffix, end, sin_degree, cos_degree in ("F32", 0.83, 2, 4), ("F64", 0.786, 5, 7):
        doc = f"`(sin(r) - r) / r^3` in `r^2`, for `|r| <= {end}`."
        fit(
            f"SIN_{suffix}",
            doc,
            sin_degree,
            (0, end),
            lambda r: (mp.sin(r) - r) / r**3,
            lambda r: r**3 / mp.sin(r),
            square,
        )
        doc = f"`cos(r)` in `r^2`, for `|r| <= {end}`."
        fit(f"COS_{suffix}", doc, cos_degree, (0, end), mp.cos, mp.sec, square, (1, -0.5))


def split(name: str, doc: str, value: mp.mpf, widths: tuple[int, ...]) -> None:
    parts = []
    for width in widths:
        parts.append(float(mp.fadd(value, 0, prec=width)))
        value -= parts[-1]
    print(f"\n/// {doc}\npub const {name}: [f64; {len(parts)}] = {parts};")


print("//! Written by `fit.py`. Polynomials list their lowest coefficient first.\n")
print("#![allow(clippy::approx_constant)]")
exp_fits()
log_fits()
erf_fits()
trig_fits()
for suffix, width in ("F32", 24), ("F64", 53):
    doc = "`ln(2)` as a sum. The first part times any exponent is exact."
    split(f"LN_2_{suffix}", doc, +mp.ln2, (width - (8 if width == 24 else 11), width))
    split(f"HALF_PI_{suffix}", "`pi / 2` as a sum.", mp.pi / 2, (width,) * 3)
split("TWO_THIRDS", "`2 / 3` as a sum.", mp.mpf(2) / 3, (53, 53))
digits = ", ".join(f"0x{chunk:013X}" for chunk in CHUNKS)
print(
    f"\n/// The digits of `2 / pi` in base `2^52`.\npub const TWO_OVER_PI: [u64; {len(CHUNKS)}] = [{digits}];"
)
