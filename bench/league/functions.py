"""Standard test functions of computer experiments, each on the unit cube."""

import numpy as np

from bench.league.entry import Floats


def _stretched(U: Floats, low: list[float], high: list[float]) -> Floats:
    return (low + U * np.subtract(high, low)).T


def branin(U: Floats) -> Floats:
    a, b = _stretched(U, [-5, 0], [10, 15])
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def friedman(U: Floats) -> Floats:
    return 10 * np.sin(np.pi * U[:, 0] * U[:, 1]) + 20 * (U[:, 2] - 0.5) ** 2 + 10 * U[:, 3] + 5 * U[:, 4]


def ishigami(U: Floats) -> Floats:
    a, b, c = np.pi * (2 * U.T - 1)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def borehole(U: Floats) -> Floats:
    low, high = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855], [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]
    rw, r, Tu, Hu, Tl, Hl, L, Kw = _stretched(U, low, high)
    return 2 * np.pi * Tu * (Hu - Hl) / (np.log(r / rw) * (1 + Tu / Tl) + 2 * L * Tu / (rw**2 * Kw))


def hartmann(U: Floats) -> Floats:
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return -np.exp(-np.sum(widths * (U[:, None] - centres) ** 2, axis=2)) @ [1, 1.2, 3, 3.2]


def piston(U: Floats) -> Floats:
    low, high = [30, 0.005, 0.002, 1000, 90000, 290, 340], [60, 0.02, 0.01, 5000, 110000, 296, 360]
    M, S, V0, k, P0, Ta, T0 = _stretched(U, low, high)
    A, gas = P0 * S + 19.62 * M - k * V0 / S, P0 * V0 * Ta / T0
    V = S / (2 * k) * (np.sqrt(A**2 + 4 * k * gas) - A)
    return 2 * np.pi * np.sqrt(M / (k + S**2 * gas / V**2))
