"""Starting values for periods, from the data's spectrum. Frequencies are in cycles over the inputs' range."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastgp.arrays import Array

HARMONICS = 6  # that stand for the shape of a known cycle
PADDING = 16  # frequencies tried between those that the range can tell apart
MULTIPLES = (4, 3, 2)  # the strongest wave may be one of these harmonics of its cycle
LINE = 4.0  # times the median amplitude nearby, which noise seldom passes
FAINT = 0.05  # of the strongest wave: a weaker line may be an echo of the sampling


def _without(frequencies: Array, position: Array, y: Array) -> Array:
    """y less a quadratic trend and these waves, which may drift, since their frequencies are not exact."""
    angles = 2 * np.pi * np.outer(position, frequencies[: len(y) // 12])
    waves = np.hstack([np.cos(angles), np.sin(angles)])
    basis = np.hstack([np.vander(position, 3), waves, position[:, None] * waves])
    rows = np.random.default_rng(0).permutation(len(y))[:20_000]
    return y - basis @ np.linalg.lstsq(basis[rows], y[rows], rcond=1e-6)[0]


def _is_line(amplitude: Array, at: int) -> bool:
    """Whether the spectrum peaks here, within a quarter of a cycle, and far above its surroundings."""

    def around(cycles: float) -> Array:
        return amplitude[max(at - int(cycles * PADDING), 0) : at + int(cycles * PADDING) + 1]

    return at >= 2 * PADDING and around(0.25).max() == around(1.5).max() > LINE * np.median(around(15))


def next_period(x: Array, y: Array, taken: Sequence[float] = ()) -> float:
    """The strongest cycle that a trend and the `taken` periods leave in y: its fundamental, and not a harmonic."""
    extent = float(np.ptp(x))
    if extent == 0 or len(x) < 6:
        return extent or 1.0
    position, distinct = (x - x.min()) / extent, len(np.unique(x))
    lowest, highest = 3 * PADDING // 2, PADDING * max(2, distinct // 2)

    def spectrum(frequencies: Array) -> Array:
        residuals = _without(frequencies[frequencies <= distinct / 2], position, y)
        bins = 4 * (distinct - 1)  # exact for evenly spaced values
        return np.abs(np.fft.rfft(np.bincount(np.rint(position * bins).astype(np.intp), residuals), PADDING * bins))

    known = np.outer(np.arange(1, HARMONICS + 1), extent / np.unique(taken)).ravel()
    first = spectrum(known)
    peak = lowest + int(first[lowest : highest + 1].argmax())
    rest = np.maximum(spectrum(np.append(peak / PADDING, known)), FAINT * first[peak] / LINE)
    for tried in MULTIPLES:
        places = (round(peak * order / tried) for order in range(1, 2 * tried) if math.gcd(order, tried) == 1)
        if any(_is_line(rest, at) for at in places if at <= highest):
            return extent * PADDING * tried / peak
    return extent * PADDING / peak
