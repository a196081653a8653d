"""Timers, simulated problems and Markdown tables, for `fastgp bench` and the fuller benchmarks in bench/."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import fastgp
from fastgp import kernels
from fastgp._native import core
from fastgp._native.threads import thread_count
from fastgp.arrays import Array


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    result = run()
    return perf_counter() - start, result


def best_time(run: Callable[[], Any], budget: float) -> float:
    """The least time of as many runs as start within `budget` seconds, and at least one."""
    deadline = perf_counter() + budget
    best = timed(run)[0]
    while perf_counter() < deadline:
        best = min(best, timed(run)[0])
    return best


def disagreement(result: Any, reference: Any) -> float:
    """The largest difference, as a share of the reference's largest value."""
    ours, theirs = np.ravel(result), np.ravel(reference)
    return float(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))


def figure(value: float) -> str:
    """Three significant figures, or a whole number if that has more."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{figure(seconds / unit)} {name}"


def table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def table_head(*titles: str) -> str:
    return f"{table_row(titles)}\n|{'---|' * len(titles)}"


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.machine()


def environment(packages: Iterable[str] = ()) -> str:
    """A Markdown list of what timings depend on: the hardware, the BLAS and the versions."""
    blas = {
        f"{library['internal_api']} {library['version']} on its {library.get('architecture', 'default')} kernels"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    versions = [f"{name} {version(name)}" for name in ("numpy", "scipy", *packages)]
    return (
        f"- Hardware: {_processor()}, {os.cpu_count()} cores, {platform.system()}\n"
        f"- fastgp {fastgp.__version__}: {core.variant()} loops, threads: {thread_count()}\n"
        f"- BLAS: {'; '.join(sorted(blas)) or 'unknown'}\n"
        f"- Python {platform.python_version()}, {', '.join(versions)}"
    )


def simulate(n: int, d: int, m: int = 1, seed: int = 0) -> tuple[Array, Array]:
    """Normal inputs (n, d), and smooth, correlated, noisy outputs (n, m), or (n,) for one."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    Y = np.sin(X @ rng.normal(size=(d, 3)) / np.sqrt(d)) @ rng.normal(size=(3, m)) + 0.3 * rng.normal(size=(n, m))
    return X, Y[:, 0] if m == 1 else Y


def example_prior(d: int, m: int = 1) -> fastgp.GP:
    """An ARD squared exponential that suits `simulate`; for several outputs, an ICM with a full B."""
    kernel = kernels.SE(lengthscale=np.sqrt(d) * np.linspace(0.7, 1.3, d))
    if m == 1:
        return fastgp.GP(kernel, noise=0.1)
    W = np.random.default_rng(1).normal(size=(m, m))
    return fastgp.GP(kernels.ICM(kernel, B=W @ W.T / m + 0.1 * np.eye(m)), noise=np.linspace(0.1, 0.2, m))


def flattened(value: float, gradient: dict[str, Any]) -> Array:
    return np.concatenate([[value], *map(np.ravel, gradient.values())])
