"""An average of models has the mixture of their distributions."""

import numpy as np
import pytest
from contract import assert_close
from scipy import stats

from fastgp import GP, Posterior
from fastgp import kernels as k
from fastgp.fitting.options import Fitted

X = np.linspace(0, 4, 12)[:, None]
NEW = np.array([[0.3], [2.2], [5.0], [9.0]])
Y = np.exp(np.sin(2 * X[:, 0]))
WEIGHTS = (0.7, 0.3)


def averaged(first, second, values=Y):
    members = [gp.condition(X, values) for gp in (first, second)]
    return Posterior.averaging(list(zip(WEIGHTS, members, strict=True))), *(one.predict(NEW) for one in members)


def test_a_normal_and_a_lognormal_member():
    post, plain, logged = averaged(GP(k.SE(1.0, 2.0), 0.1), GP(k.Matern32(1.0, 1.0), 0.05, warp="log"))
    parts = stats.norm(plain.mean, plain.std), stats.lognorm(logged.unwarped.std, scale=logged.median)

    def mixed(compute):
        return sum(weight * compute(part) for weight, part in zip(WEIGHTS, parts, strict=True))

    found, values = post.predict(NEW), np.array([1.0, 0.5, -1.0, 3.0])
    assert_close(found.mean, mixed(lambda part: part.mean()), 1e-9)
    assert_close(found.std**2, mixed(lambda part: part.var() + part.mean() ** 2) - found.mean**2, 1e-9)
    assert_close(found.log_density(values), np.log(mixed(lambda part: part.pdf(values))), 1e-9)
    assert_close(found.log_density(values, np.ones(4)), np.log(mixed(lambda part: part.sf(values))), 1e-9)
    for probability in (0.001, 0.025, 0.5, 0.975):
        assert_close(mixed(lambda part, p=probability: part.cdf(found.quantile(p))), np.full(4, probability), 1e-8)
    assert_close(post.covariance(NEW, noise=True).diagonal(), found.std**2, 1e-8)
    draws = post.sample(NEW, 40_000, noise=True)
    assert_close(np.cov(draws.T), post.covariance(NEW, noise=True), 0.05)


def test_a_value_that_a_member_rules_out_removes_it():
    post = averaged(GP(k.Matern32(1.0, 1.0), 0.05, warp="log"), GP(k.SE(1.0, 2.0), 0.1))[0]
    assert len(post.update([[5.0]], [1.0]).members) == 2
    updated = post.update([[5.0]], [-1.0])
    assert updated.gp.warp is None
    assert_close(post.predict([[5.0], [5.5]], given=[-1.0, np.nan]).mean[1:], updated.mean([[5.5]]))
    assert_close(updated.predict(NEW).median, post.members[1][1].update([[5.0]], [-1.0]).mean(NEW))


def test_known_values_stay_exact():
    values = np.column_stack([Y, np.where(np.arange(12) % 3, 2 * Y, np.nan)])
    post, seen = (
        averaged(
            GP(k.ICM(k.SE(1.0, 1.0), B=np.eye(2) + 1), 0.1),
            GP(k.ICM(k.SE(2.0, 1.0), B=np.eye(2) + 1), 0.1, warp="log"),
            values,
        )[0],
        ~np.isnan(values),
    )
    found = post.impute()
    assert (found.mean[seen] == values[seen]).all() and not found.std[seen].any()
    assert_close(found.quantile(0.9)[seen], values[seen], 1e-12)
    assert (found.quantile(0.9) > found.mean)[~seen].all()
    assert_close(np.einsum("bjj->bj", found.output_covariance), found.std**2, 1e-7)
    assert (np.isfinite(post.loo().quantile(0.1)) == seen).all()
    assert (post.predict(X, given=values).mean[seen] == values[seen]).all()
    assert np.isfinite(post.predict(X).row_log_density(values - 1)).all()


def test_counts_and_labels():
    post, *parts = averaged(*(GP(k.SE(s, s), likelihood="poisson") for s in (0.3, 2.0)), np.round(9 * Y))
    counts = np.arange(400.0)
    masses = np.array([np.exp(post.predict(NEW).log_density(np.full(4, count))) for count in counts])
    for probability in (0.1, 0.5, 0.9):
        assert (post.predict(NEW).quantile(probability) == (masses.cumsum(axis=0) < probability).sum(axis=0)).all()
    post, *parts = averaged(*(GP(k.SE(s, 4.0)) for s in (0.7, 3.0)), np.where(Y > 1, "on", "off"))
    found, expected = post.predict(NEW), np.dot(WEIGHTS, [part.probabilities for part in parts])
    assert_close(found.probabilities, expected, 1e-12)
    assert (found.label == np.where(expected > 0.5, "on", "off")).all() and (found.median == (expected > 0.5)).all()


def test_what_a_search_returns_is_ordered_and_weighted():
    class Searching(GP):
        def learn(self, data, options):
            fits = [GP(kernel).learn(data, options) for kernel in (k.Matern32(), k.SE(), k.Matern12())]
            return Fitted.averaging(zip((1, 3, 0), fits, strict=True))

    for warp in (None, "log"):
        post = Searching(warp=warp).fit(X, Y)
        assert [(weight, type(one.gp.kernel)) for weight, one in post.members] == [(0.75, k.SE), (0.25, k.Matern32)]
        assert post.gp is post.members[0][1].gp and "weight 0.25" in str(post)
        assert post.mean(NEW) == pytest.approx(sum(weight * one.mean(NEW) for weight, one in post.members))
