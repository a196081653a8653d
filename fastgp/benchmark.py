"""Timing on this machine: fastgp beside `fastgp.naive`. The fuller benchmarks in bench/ build on these helpers."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import fastgp
from fastgp import kernels, naive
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


Pair = tuple[str, Callable[[], Any], Callable[[], Any]]  # the work's name, fastgp's way and the naive way


def _likelihoods(n: int, d: int, m: int) -> Pair:
    gp, (X, Y) = example_prior(d, m), simulate(n, d, m)
    return (
        f"Likelihood and gradient, n {n}, d {d}, m {m}",
        lambda: flattened(*gp.log_likelihood_and_gradient(X, Y)),
        lambda: flattened(*naive.log_likelihood_and_gradient(gp, X, Y)),
    )


def _pairs() -> Iterator[Pair]:
    yield _likelihoods(500, 4, 1)
    yield _likelihoods(300, 4, 8)
    gp, (X, y), Z = example_prior(8), simulate(1000, 8), simulate(2000, 8, seed=1)[0]
    fast, slow = gp.condition(X, y), naive.condition(gp, X, y)
    yield "Predictive mean, n 1000, 2000 points", lambda: fast.mean(Z), lambda: slow.mean(Z)
    yield "sqdist, n 1000, d 8", lambda: fastgp.sqdist(X), lambda: naive.sqdist(X)
    factors, v = list(X[:32].reshape(4, 8, 8)), X.ravel()[: 8**4]
    yield "kron_matvec, four 8 × 8", lambda: fastgp.kron_matvec(factors, v), lambda: naive.kron_matvec(factors, v)


def compare_with_naive(budget: float = 0.2) -> Iterator[str]:
    """Lines of Markdown, each as soon as it is measured. Each timing repeats for `budget` seconds."""
    yield environment() + "\n"
    yield table_head("Work", "fastgp", "naive", "Ratio", "Difference")
    for name, fast, slow in _pairs():
        difference = disagreement(fast(), slow())
        ours, theirs = best_time(fast, budget), best_time(slow, budget)
        yield table_row([name, duration(ours), duration(theirs), f"{figure(theirs / ours)}×", f"{difference:.0e}"])
