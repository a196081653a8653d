"""Each likelihood's formulas against SciPy's distributions, differences and integration."""

import numpy as np
import pytest
from contract import assert_close
from scipy import integrate, special, stats

from fastgp import likelihoods as lk

CASES = [
    (lk.Bernoulli(), [0.0, 1.0, 1.0], lambda f: stats.bernoulli(special.ndtr(f))),
    (lk.Bernoulli("logit"), [0.0, 1.0, 1.0], lambda f: stats.bernoulli(special.expit(f))),
    (lk.Poisson(), [0.0, 3.0, 40.0], lambda f: stats.poisson(np.exp(f))),
    (lk.NegativeBinomial(0.4), [0.0, 3.0, 40.0], lambda f: stats.nbinom(2.5, 2.5 / (2.5 + np.exp(f)))),
    (lk.Gaussian(0.09), [-1.0, 0.2, 4.0], lambda f: stats.norm(f, 0.3)),
    (lk.StudentT(5.0, 0.01), [-1.0, 0.2, 30.0], lambda f: stats.t(5, f, 0.1)),
]
MEAN, VARIANCE = np.array([-0.6, 0.5, 2.0]), np.array([0.3, 1.2, 0.8])


def averaged(function):
    """Over the normal f of each entry."""
    z = np.linspace(-9, 9, 3001)[:, None]
    return integrate.simpson(function(MEAN + np.sqrt(VARIANCE) * z) * stats.norm.pdf(z), x=z[:, 0], axis=0)


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "logpmf") else distribution.logpdf(y)


@pytest.mark.parametrize(("likelihood", "y", "reference"), CASES, ids=[repr(case[0]) for case in CASES])
class TestFormulas:
    def test_density_and_derivatives(self, likelihood, y, reference):
        y, numerical = np.array(y), likelihood.at(scale=0.1)
        assert_close(likelihood.log_density(y, MEAN), log_density(reference(MEAN), y))
        assert_close(likelihood.derivatives(y, MEAN), lk.Likelihood.derivatives(numerical, y, MEAN), 1e-4)
        for name, expected in lk.Likelihood.sensitivities(likelihood, y, MEAN).items():
            assert_close(likelihood.sensitivities(y, MEAN)[name], expected, 1e-6)

    def test_predictive_density(self, likelihood, y, reference):
        expected = np.log(averaged(lambda f: np.exp(log_density(reference(f), y))))
        assert_close(likelihood.tilted(np.array(y), MEAN, VARIANCE)[0], expected, 1e-6)

    def test_moments(self, likelihood, y, reference):
        mean = averaged(lambda f: reference(f).mean())
        variance = averaged(lambda f: reference(f).var() + (reference(f).mean() - mean) ** 2)
        assert_close(likelihood.moments(MEAN, VARIANCE), [mean, variance], 1e-6)

    @pytest.mark.parametrize("probability", [0.05, 0.5, 0.975])
    def test_quantile(self, likelihood, y, reference, probability):
        found = likelihood.quantile(probability, MEAN, VARIANCE)
        below, above = (averaged(lambda f, step=step: reference(f).cdf(found + step)) for step in (-1e-4, 1e-4))
        assert np.all(below < probability) and np.all(above >= probability)


def test_logit_probabilities_hold_under_a_wide_prior_and_in_the_tail():
    found = lk.Bernoulli("logit").moments(np.array([30.0, -25.0]), np.array([900.0, 1e-9]))[0]
    wide = integrate.quad(lambda f: special.expit(f) * stats.norm.pdf(f, 30, 30), -300, 300, points=[0])[0]
    np.testing.assert_allclose(found, [wide, special.expit(-25)], rtol=1e-4)


def test_softmax_probabilities_match_sampling(rng):
    mean, root = rng.normal(size=5), 2 * rng.normal(size=(5, 5))
    expected = special.softmax(mean + rng.normal(size=(400_000, 5)) @ root.T, axis=1).mean(axis=0)
    assert_close(lk.Categorical().probabilities(mean[None], (root @ root.T)[None])[0], expected, 8e-3)


@pytest.mark.parametrize("df", [0.4, 2.1, 150.0])
def test_student_t_quantiles_hold_in_the_tails(df):
    likelihood, probability = lk.StudentT(df, 4.0), 0.9995
    found = likelihood.quantile(probability, np.array([1.0]), np.array([1e-20]))
    assert_close(found, [stats.t.ppf(probability, df, 1.0, 2.0)], 1e-6)
    assert_close(likelihood.averaged_cdf(-MEAN, MEAN, VARIANCE), averaged(lambda f: likelihood.cdf(-MEAN, f)), 1e-7)


def test_quantiles_of_large_counts():
    rates = np.array([0.01, 7.0, 3e4, 1e9])
    for probability in (0.001, 0.6, 0.999):
        found = lk.Poisson().quantile(probability, np.log(rates), np.full(4, 1e-30))
        below, at = stats.poisson.cdf([found - 1, found], rates)
        assert np.all((below < probability) & (probability <= at))


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_expected_log_density_of_a_label_holds_under_a_wide_normal(link):
    likelihood, y, z = lk.Bernoulli(link), np.array([1.0, 1.0, 0.0]), np.linspace(-9, 9, 20001)[:, None]
    mean, variance = np.array([0.3, 40.0, -70.0]), np.array([0.5, 900.0, 900.0])
    f, weights = mean + np.sqrt(variance) * z, stats.norm.pdf(z) * (z[1] - z[0])
    first, second, _ = likelihood.derivatives(y, f)
    expected = [(weights * values).sum(axis=0) for values in (likelihood.log_density(y, f), first, second / 2)]
    np.testing.assert_allclose(likelihood.expected(y, mean, variance), expected, rtol=0.02)
