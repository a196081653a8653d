"""`fastgp bench`: fastgp beside `fastgp.naive`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

from fastgp import linalg, naive
from fastgp.cli.timing import (
    best_time,
    disagreement,
    duration,
    environment,
    example_prior,
    figure,
    flattened,
    simulate,
    table_head,
    table_row,
)

Pair = tuple[str, Callable[[], Any], Callable[[], Any]]  # the work's name, fastgp's way and the naive way


def run(given: Namespace) -> int:
    for line in compare_with_naive():
        print(line, flush=True)
    return 0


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
    yield "sqdist, n 1000, d 8", lambda: linalg.sqdist(X), lambda: naive.sqdist(X)
    factors, v = list(X[:32].reshape(4, 8, 8)), X.ravel()[: 8**4]
    yield "kron_matvec, four 8 × 8", lambda: linalg.kron_matvec(factors, v), lambda: naive.kron_matvec(factors, v)


def compare_with_naive(budget: float = 0.2) -> Iterator[str]:
    """Lines of Markdown, each as soon as it is measured. Each timing repeats for `budget` seconds."""
    yield environment() + "\n"
    yield table_head("Work", "fastgp", "naive", "Ratio", "Difference")
    for name, fast, slow in _pairs():
        difference = disagreement(fast(), slow())
        ours, theirs = best_time(fast, budget), best_time(slow, budget)
        yield table_row([name, duration(ours), duration(theirs), f"{figure(theirs / ours)}×", f"{difference:.0e}"])
