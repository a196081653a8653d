"""The three laws of the search, and the kinds of data on which it is easy to miss an optimum."""

import sys
from pathlib import Path

import numpy as np
import pytest

import fastgp
from fastgp import kernels as k

sys.path.append(str(Path(__file__).parent.parent))

from bench.league.functions import branin, friedman, hartmann  # noqa: E402

LADDER = (k.Matern12, k.Matern32, k.Matern52, k.SE)


def kinks(U):
    return np.abs(np.sin(7 * U[:, 0])) + np.sqrt(np.abs(U[:, 1] - 0.4))


def weak_wave(U):
    return 0.3 * (np.sin(5 * U[:, 0]) + U[:, 1])


def hypercube(rng, n, d):
    return (rng.random((n, d)).argsort(axis=0) + rng.random((n, d))) / n


def error(post, X, truth):
    return np.sqrt(np.mean((post.mean(X) - truth) ** 2))


def quick(X, y, **options):
    return fastgp.fit(X, y, effort="quick", **options)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("f", "n", "d", "noise"),
    [
        (branin, 60, 2, 0),
        (friedman, 150, 5, 0),
        (friedman, 60, 5, 0),
        (friedman, 150, 5, 1),
        (kinks, 120, 2, 0),
        (kinks, 200, 3, 0.1),
        (friedman, 1000, 5, 0.01),
    ],
)
def test_no_candidate_does_clearly_better_when_named(f, n, d, noise, seed):
    rng = np.random.default_rng(seed)
    X, new = hypercube(rng, n, d), rng.random((500, d))
    y = f(X) + noise * rng.normal(size=n)
    chosen = quick(X, y)
    named = max((fastgp.fit(X, y, kernel=kind()) for kind in LADDER), key=lambda post: post.log_likelihood)
    assert chosen.converged and chosen.log_likelihood > named.log_likelihood - 4
    assert error(chosen, new, f(new)) < 1.5 * error(named, new, f(new))


@pytest.mark.parametrize(("n", "d", "seed"), [(11_000, 5, 0), (11_000, 10, 1), (30_000, 10, 2)])
def test_more_rows_of_a_weak_signal_do_no_worse_than_a_subset(n, d, seed):
    rng = np.random.default_rng(seed)
    X, new = rng.random((n, d)), rng.random((500, d))
    y = weak_wave(X) + rng.normal(size=n)
    whole = quick(X, y)
    assert error(whole, new, weak_wave(new)) < error(quick(X[:1800], y[:1800]), new, weak_wave(new))
    pred = whole.predict(new)
    assert whole.converged and np.mean(np.abs(pred.mean - weak_wave(new)) < 1.96 * pred.latent_std) > 0.75


def test_many_rows_of_a_noisy_plane_come_near_least_squares(rng):
    X, slopes = rng.normal(size=(21_000, 20)), rng.normal(size=20) / 4
    y, new = X[1000:] @ slopes + rng.normal(size=20_000), X[:1000]
    least_squares = np.std(new @ (np.linalg.lstsq(X[1000:], y, rcond=None)[0] - slopes))
    assert error(quick(X[1000:], y), new, new @ slopes) < 1.6 * least_squares


@pytest.mark.parametrize("seed", range(2))
def test_a_converged_vecchia_fit_is_not_beaten_by_a_subsets_parameters(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((12_000, 8))
    y = weak_wave(X) + rng.normal(size=len(X))
    post, part = fastgp.fit(X, y, kernel=k.SE(), solver="vecchia"), fastgp.fit(X[:2000], y[:2000], kernel=k.SE())
    assert post.converged and post.log_likelihood > part.gp.replace(solver="vecchia").log_likelihood(X, y) - 5


@pytest.mark.parametrize("seed", range(5))
def test_a_warm_fit_is_no_worse_than_a_fresh_one_in_a_sequential_design(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((12, 6))
    post = fastgp.fit(X, hartmann(X), kernel=k.Matern52())
    for _ in range(40):
        candidates = np.vstack([rng.random((100, 6)), X[hartmann(X).argmin()] + 0.05 * rng.normal(size=(100, 6))])
        pred = post.predict(candidates)
        X = np.vstack([X, candidates[np.argmin(pred.mean - 2 * pred.latent_std)]])
        post = post.gp.fit(X, hartmann(X))
        assert post.log_likelihood > fastgp.fit(X, hartmann(X), kernel=k.Matern52()).log_likelihood - 4


@pytest.mark.parametrize("seed", range(12))
def test_a_fit_from_any_values_is_no_worse_than_a_fresh_one(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((rng.choice([40, 150, 1100]), 3))
    y, (*lengths, variance, noise) = kinks(X) + 0.05 * rng.normal(size=len(X)), 10 ** rng.uniform(-3, 3, 5)
    warm = fastgp.fit(X, y, kernel=k.Matern32(lengths, variance), noise=noise)
    assert warm.log_likelihood > fastgp.fit(X, y, kernel=k.Matern32()).log_likelihood - 2


@pytest.mark.parametrize("seed", range(3))
def test_a_large_named_fit_ends_at_the_exact_optimum(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1500, 5))
    y = friedman(X) + rng.normal(size=len(X))
    post, finer = (fastgp.fit(X, y, kernel=k.Matern52(), priors=False, tolerance=nats) for nats in (None, 1e-5))
    assert post.exact and post.log_likelihood == pytest.approx(finer.log_likelihood, abs=0.1)


@pytest.mark.parametrize("slack", [0.3, 0.04])
def test_an_estimated_gradient_misleads_by_less_than_its_slack(slack, rng):
    X = rng.random((1500, 5))
    data = fastgp.data.dataset.prepare(X, friedman(X) + rng.normal(size=len(X)))
    model, theta = fastgp.GP(k.Matern52(np.full(5, 2.0), 300.0), 1.0).lower(data)
    plan, moves = fastgp.solvers.Dense().plan(model, data, 1e9), np.eye(len(theta))[:, :-1]
    exact = plan.evaluate(theta)
    miss = (plan.evaluate(theta, None, slack).gradient() - exact.gradient()) @ moves
    assert 0 < miss @ np.linalg.solve(exact.curvature(moves), miss) / 2 < 2 * slack


def ridge_error(X, y, new, truth):
    """Of the best of some penalties, chosen with the answers in view."""
    centre = X.mean(axis=0)
    gram, cross = (X - centre) @ (X - centre).T, (new - centre) @ (X - centre).T
    means = (
        y.mean() + cross @ np.linalg.solve(gram + a * np.eye(len(X)), y - y.mean()) for a in 2.0 ** np.arange(-6, 9)
    )
    return min(np.sqrt(np.mean((mean - truth) ** 2)) for mean in means)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n", "d", "ones"), [(200, 300, 0.05), (100, 150, 0.5)])
def test_many_indicator_columns_are_fitted_as_well_as_by_ridge(n, d, ones, seed):
    rng = np.random.default_rng(seed)
    X = (rng.random((n + 1000, d)) < ones) * 1.0
    y = (f := X @ rng.normal(size=d)) / f.std() + 0.3 * rng.normal(size=len(X))
    assert error(quick(X[:n], y[:n]), X[n:], y[n:]) < 1.1 * ridge_error(X[:n], y[:n], X[n:], y[n:])


@pytest.mark.parametrize("kernel", [None, k.Matern52()], ids=["default", "named"])
@pytest.mark.parametrize("signal", [0, 1])
def test_corrected_left_out_errors_are_borne_out_by_new_rows(signal, kernel):
    ratios = []
    for rng in map(np.random.default_rng, range(8)):
        X = rng.integers(0, 2, (600, 150)) * 1.0
        y = signal * (f := X @ rng.normal(size=150)) / f.std() + 0.4 * rng.normal(size=600)
        post = quick(X[:100], y[:100], kernel=kernel)
        ratios.append(np.std(post.loo(corrected=True).mean - y[:100]) / error(post, X[100:], y[100:]))
    assert 0.85 < np.mean(ratios) < 1.15


DAYS = np.arange(300.0)


def wave(period, rng):
    return np.sin(2 * np.pi * DAYS / period + rng.uniform(0, 7))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("given", [None, 7.0])
def test_two_periodic_terms_find_two_cycles(given, seed):
    rng = np.random.default_rng(seed)
    y = np.exp(wave(7, rng)) + rng.uniform(0.4, 2) * wave(29.5, rng) + 0.1 * rng.normal(size=300)
    terms = fastgp.fit(DAYS, y, kernel=k.Periodic() + k.Periodic(period=given)).gp.kernel.kernels
    assert sorted(term.period for term in terms) == pytest.approx([7, 29.5], rel=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(1, 0, 0), (0.4, 1, 0), (0.3, 0.3, 1), (0.3, 0.8, 1), (0, 1, 0.6)])
def test_a_period_is_the_fundamental_whichever_harmonic_is_strongest(sizes, seed):
    rng = np.random.default_rng(seed)
    y = sum(size * wave(23.3 / order, rng) for order, size in enumerate(sizes, 1)) + 0.2 * rng.normal(size=300)
    assert fastgp.fit(DAYS, y, kernel=k.Periodic()).gp.kernel.period == pytest.approx(23.3, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_outputs_that_share_only_their_noise_are_predicted_as_well_as_alone(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((650, 4))
    F = np.column_stack([np.sin(7 * X[:, 0]), np.sin(6 * X[:, 1]) * X[:, 2], 2 * X[:, 3] ** 2])
    Y = F + 0.3 * rng.normal(size=(650, 1)) + 0.05 * rng.normal(size=F.shape)
    alone = np.column_stack([quick(X[:150], y).mean(X[150:]) for y in Y[:150].T])
    assert error(quick(X[:150], Y[:150]), X[150:], F[150:]) < 1.1 * np.sqrt(np.mean((alone - F[150:]) ** 2))
