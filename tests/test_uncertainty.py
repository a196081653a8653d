"""A fit carries the uncertainty of its parameters into its intervals, and not into its means."""

import io
import pickle

import numpy as np
import pytest
from contract import assert_close
from scipy import stats

import fastgp
from fastgp import GP, Fixed, Parameter, means
from fastgp import kernels as k
from fastgp.fitting.options import Options
from fastgp.fitting.problem import Problem
from fastgp.posterior.distributions.elliptical import student_quantile
from fastgp.runtime.progress import Progress


def wave(X):
    return np.sin(5 * X[:, 0]) + X[:, 1:2].sum(axis=1)


def branin(X):
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    return (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def covered(prediction, y):
    low, high = prediction.interval(0.95)
    return (low < y) & (y < high)


def coverage(rng, function, n, d, spread, repeats, **options):
    shares = []
    for _ in range(repeats):
        design = rng.random((n, d)) if spread else (rng.random((n, d)).argsort(axis=0) + rng.random((n, d))) / n
        X = np.vstack([design, rng.random((200, d))])
        y = function(X) + spread * rng.normal(size=len(X))
        shares.append(covered(fastgp.fit(X[:n], y[:n], **options).predict(X[n:]), y[n:]).mean())
    return np.mean(shares)


@pytest.mark.parametrize("n", [4, 8, 16])
@pytest.mark.parametrize("options", [{}, {"kernel": k.SE()}], ids=["default", "named"])
def test_intervals_cover_with_few_values(rng, n, options):
    assert 0.92 <= np.mean([coverage(rng, wave, n, d, 0.3, 40, **options) for d in (1, 3)]) < 0.99


@pytest.mark.parametrize("runs", [3, 5, 10])
@pytest.mark.parametrize("options", [{}, {"noise": Fixed(0)}], ids=["default", "no noise"])
def test_intervals_cover_deterministic_codes(rng, runs, options):
    found = [coverage(rng, code, runs * d, d, 0, 25, **options) for code, d in ((branin, 2), (friedman, 5))]
    assert 0.93 <= np.mean(found) < 0.995


def test_intervals_cover_among_many_columns(rng):
    assert 0.92 <= coverage(rng, friedman, 100, 50, 1.0, 6, effort="quick") < 0.98


@pytest.mark.parametrize(("n", "solver", "repeats"), [(30, "auto", 60), (300, "vecchia", 3), (300, "inducing", 3)])
def test_a_linear_mean_is_less_sure_far_away(rng, n, solver, repeats):
    hits, new = [], np.array([4.0, 10.0])
    for _ in range(repeats):
        x = rng.uniform(1, 2, n)
        y = 2 * x + 0.3 * rng.normal(size=n)
        found = fastgp.fit(x, y, mean=means.Linear(), solver=solver).predict(new)
        hits.append(covered(found, 2 * new + 0.3 * rng.normal(size=2)))
        assert found.latent_std[1] > max(2 * found.latent_std[0], 0.9 * 8.4 * stats.linregress(x, y).stderr)
    assert (np.mean(hits, axis=0) >= 0.95).all()


def test_against_markov_chain_monte_carlo(rng):
    x, new = rng.uniform(0, 1, 30), np.linspace(-0.2, 1.2, 15)
    y = np.sin(7 * x) + 0.2 * rng.normal(size=30)
    post = fastgp.fit(x, y, kernel=k.Matern52())
    problem = Problem(post.gp, post.data, Options(Progress(False)))  # for the default priors
    coordinates, plan, u, height, chain, draws = (
        problem.coordinates,
        post.factorisation.plan,
        problem.start,
        -np.inf,
        [],
        [],
    )
    for step in range(6000):
        proposal = u + [0.3, 0.7, 0.3, 0.8] * rng.normal(size=4)
        there = plan.factor(coordinates.theta(proposal))
        if (its_height := there.log_likelihood - coordinates.penalty(proposal)[0]) > height + np.log(rng.random()):
            u, height, here = proposal, its_height, there
        if step % 10 == 9:
            chain.append(np.log(here.theta[:3]))
            mean, variance = here.predictor.moments(new[:, None])
            draws.append(mean.T + np.sqrt(variance.T + here.theta[2]) * rng.normal(size=(20, len(new))))
    width = np.subtract(*np.quantile(np.vstack(draws), [0.975, 0.025], axis=0))
    ours, plug_in = (-np.subtract(*one.predict(new).interval()) / width for one in (post, post.gp.condition(x, y)))
    assert np.abs(np.log(ours)).max() < 0.2 and np.abs(np.log(ours)).mean() < np.abs(np.log(plug_in)).mean()
    low, high = np.quantile(chain, [0.05, 0.95], axis=0)
    for position, path in enumerate(["kernel.lengthscale", "kernel.variance", "noise"]):
        found = np.log(post.parameter_intervals(0.9)[path]).ravel()
        assert np.abs(found - [low[position], high[position]]).max() < 0.35 * (high - low)[position]
        assert np.ptp(found) == pytest.approx((high - low)[position], rel=0.3)


X = np.random.default_rng(0).random((25, 2))
NEW = np.random.default_rng(1).uniform(-0.3, 1.3, (7, 2))
Y = np.column_stack([wave(X), np.cos(3 * X[:, 1]) - wave(X)]) + 4 + 0.1 * np.random.default_rng(2).normal(size=(25, 2))
GAPS = np.where(np.arange(50).reshape(25, 2) % 7 == 3, np.nan, Y)
MODELS = {
    "default": (GP(), Y[:, 0]),
    "linear mean": (GP(k.SE(), mean=means.Linear()), Y[:, 0]),
    "known noise": (GP(k.SE(), Fixed(0.01)), Y[:, 0]),
    "outputs": (GP(k.ICM(k.Matern52()) + k.ICM(k.SE(), rank=1)), GAPS),
    "separate outputs": (GP(k.Independent([k.SE(), k.Matern32()])), GAPS),
    "convolved": (GP(k.Convolved()), GAPS),
    "log": (GP(k.Matern52(), warp="log"), Y[:, 0]),
    "counts": (GP(k.SE(), likelihood="poisson"), np.round(Y[:, 0] ** 2)),
    "labels": (GP(k.SE()), Y[:, 0] > 4.6),
    "classes": (GP(k.SE()), np.array(list("abc"))[np.digitize(Y[:, 0], [4.2, 5])]),
}


@pytest.mark.parametrize("name", MODELS)
def test_only_the_spread_differs_from_known_parameters(name):
    gp, values = MODELS[name]
    post = gp.fit(X, values, effort="quick")
    found, plug_in = post.predict(NEW), post.gp.condition(X, values).predict(NEW)
    assert_close(found.mean, plug_in.mean, 1e-7)
    assert_close(post.mean(NEW), plug_in.mean, 1e-7)
    assert (found.latent_std > plug_in.latent_std).all() and (found.latent_std > 1.02 * plug_in.latent_std).any()
    assert_close(post.covariance(NEW, NEW[:3].copy())[: len(NEW), :3], post.covariance(NEW)[: len(NEW), :3], 1e-7)
    draws = post.sample(NEW, 20_000).reshape(20_000, len(NEW), -1).transpose(0, 2, 1).reshape(20_000, -1)
    std = found.latent_std.T.ravel()
    assert_close(np.cov(draws.T) / np.outer(std, std), post.covariance(NEW) / np.outer(std, std), 0.15)
    updated = post.update(NEW[:2], values[:2])
    updated.save(file := io.BytesIO())
    for copy in fastgp.load(file), pickle.loads(pickle.dumps(updated)):
        assert_close(copy.predict(NEW).latent_std, updated.predict(NEW).latent_std, 1e-7)
    plain = gp.fit(X, values, priors=False, effort="quick") if name in ("default", "log") else None
    assert plain is None or np.allclose(plain.predict(NEW).std, plain.gp.condition(X, values).predict(NEW).std)


@pytest.mark.parametrize("name", ["linear mean", "outputs", "separate outputs", "convolved"])
def test_the_slopes_in_the_parameters_match_differences(name):
    post = MODELS[name][0].fit(X, MODELS[name][1])
    doubt, found = post.conditioned.inner.uncertainty, post.factorisation
    directions, features = doubt._moves[0], doubt.features(NEW)
    for position, direction in enumerate(1e-6 * directions.T):
        above, below = (found.plan.factor(found.theta + sign * direction).predictor.mean(NEW) for sign in (1, -1))
        assert_close(features[:, :, position], (above - below) / 2e-6, 1e-5)


def test_missing_and_given_cells_agree_with_new_rows():
    post, missing = MODELS["outputs"][0].fit(X, GAPS), np.isnan(GAPS)
    assert_close(post.impute().std[missing], post.predict(X).std[missing], 1e-7)
    given = np.column_stack([np.full(7, np.nan), Y[:7, 1]])
    found = post.predict(NEW, given=given)
    assert_close(found.std[:, 0], post.update(NEW, given).predict(NEW).std[:, 0], 1e-7)
    assert_close(np.einsum("bjj->bj", found.output_covariance), found.std**2)
    assert not found.std[:, 1].any()


def test_draws_of_observations_have_the_predicted_tails():
    post = fastgp.fit(X[:8], Y[:8, 0], kernel=k.SE())
    draws = post.sample(NEW, 40_000, noise=True)
    for probability in (0.01, 0.3, 0.975):
        assert_close((draws < post.predict(NEW).quantile(probability)).mean(axis=0), np.full(7, probability), 0.008)


def test_parameter_intervals_hold_the_truth(rng):
    truth, hits = GP(k.Matern52([0.4, 0.8], 2.0), 0.05, 1.0), []
    for _ in range(40):
        points = rng.uniform(0, 3, (80, 2))
        y = 1 + np.linalg.cholesky(truth.kernel(points) + 0.05 * np.eye(80)) @ rng.normal(size=80)
        found = fastgp.fit(points, y, kernel=k.Matern52()).parameter_intervals(0.9)
        hits.append(np.hstack([(found[p][0] < v) & (v < found[p][1]) for p, v in truth.parameters.items()]))
    assert np.mean(hits, axis=0).min() >= 0.75 and 0.85 < np.mean(hits) < 0.96


@pytest.mark.parametrize("name", MODELS)
def test_parameter_intervals_are_shaped_like_the_parameters(name):
    post = MODELS[name][0].fit(X, MODELS[name][1])
    found, narrow = post.parameter_intervals(), post.parameter_intervals(0.5)
    assert found and ("noise" in found) == (name not in ("known noise", "counts", "labels", "classes"))
    for path, (low, high) in found.items():
        assert np.shape(low) == np.shape(value := post.gp.parameters[path])
        assert np.all(np.diff([low, narrow[path][0], value, narrow[path][1], high], axis=0) >= 0)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_parameter_intervals_follow_the_units(unit):
    found, plain = (fastgp.fit(X, size * Y[:, 0], kernel=k.SE()).parameter_intervals()["noise"] for size in (unit, 1))
    assert np.divide(found, unit**2) == pytest.approx(plain, rel=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_fit_whose_slopes_overflow_still_predicts():
    fastgp.fit(1e-150 * X, Y[:, 0], kernel=k.SE(1e-150)).save(file := io.BytesIO())
    assert np.isfinite(fastgp.load(file).predict(1e-150 * NEW).std).all()


def test_parameter_intervals_keep_bounds_and_refuse_what_has_none():
    post = fastgp.fit(X, Y[:, 0], kernel=k.SE(), noise=Parameter(0.01, bounds=(0.009, 0.011)))
    assert post.parameter_intervals()["noise"] == pytest.approx((0.009, 0.011))
    with pytest.raises(ValueError, match="level is"):
        post.parameter_intervals(95)
    with pytest.raises(ValueError, match="were given"):
        post.gp.condition(X, Y[:, 0]).parameter_intervals()
    with pytest.raises(ValueError, match="MatrixGP"):
        fastgp.MatrixGP().fit(X, Y).parameter_intervals()


@pytest.mark.parametrize("df", [2.01, 2.5, 7.3, 100, 1e5, 1e12])
def test_student_quantiles(df):
    for probability in (1e-15, 1e-6, 0.025, 0.4999, 0.5, 0.9):
        assert stats.t.cdf(student_quantile(df, probability), df) == pytest.approx(probability, rel=1e-8, abs=0)


@pytest.mark.parametrize("kernel", [k.Matern52(), k.SE() + k.Linear(), k.ICM(k.SE())], ids=repr)
def test_the_slopes_of_the_std_in_many_columns_agree_with_differences(kernel):
    rng = np.random.default_rng(0)
    inputs, new, step = rng.random((60, 15)), rng.random((4, 15)), 1e-5 * np.eye(15)
    values = np.sin(3 * inputs[:, :2] + inputs[:, 2:4]) + 0.1 * rng.normal(size=(60, 2))
    post = fastgp.fit(inputs, values if kernel.spans_outputs else values[:, 0], kernel=kernel)
    expected = [(post.predict(new + h).latent_std - post.predict(new - h).latent_std) / 2e-5 for h in step]
    assert post.gradient(new).latent_std == pytest.approx(np.stack(expected, axis=-1), abs=1e-6)
