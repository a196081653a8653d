"""Each method of inference against differences, brute force, the other methods and outside libraries."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from contract import assert_close, covariance_matrix
from scipy import special

from fastgp import GP, means, naive, solvers
from fastgp import kernels as k
from fastgp import likelihoods as lk
from fastgp.inference.leave_one_out import HeldSites

KERNEL = k.Matern52([0.9, 1.6], 1.7)
B = covariance_matrix(np.random.default_rng(0), 3)
SPARSE = solvers.Variational(points=np.random.default_rng(0).normal(size=(9, 2)), batch=16)


def logistic_noise(y, f):
    return -(y - f) - 2 * np.logaddexp(0, f - y)


def problem(name, n=40):
    """A prior, X and Y."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 2))
    F = np.sin(X @ rng.normal(size=(2, 3))) * 1.5
    noisy, counts = F + 0.5 * rng.normal(size=F.shape), rng.poisson(np.exp(F + 0.5)).astype(float)
    gaps = np.where(rng.random(F.shape) < 0.25, np.nan, 0.0)
    outliers = F[:, 0] + 0.2 * rng.standard_t(2, n)
    mixed = np.column_stack([noisy[:, 0], noisy[:, 1] > 0, counts[:, 2]]) + gaps
    lmc = k.ICM(KERNEL, B) + k.ICM(k.SE(0.7), W=[[0.5], [-0.4]], kappa=0.1, outputs=[2, 0])
    classes = noisy.argmax(axis=1) + np.where(np.arange(n) == 3, np.nan, 0)
    kernel, likelihood, Y = {
        "probit": (KERNEL, "bernoulli", noisy[:, 0] > 0),
        "logit": (KERNEL, lk.Bernoulli("logit"), noisy[:, 0] > 0),
        "poisson": (KERNEL, "poisson", counts[:, 0]),
        "negative binomial": (k.ICM(KERNEL, B), lk.NegativeBinomial([0.3, 0.1, 0.6]), counts + gaps),
        "student": (KERNEL, lk.StudentT(3.5, 0.05), outliers),
        "custom": (KERNEL, logistic_noise, noisy[:, 0]),
        "multi-label": (lmc, "bernoulli", (noisy > 0) + gaps),
        "independent labels": (k.Independent([KERNEL, k.SE(1.0), k.SE(2.0)]), "bernoulli", (noisy > 0) + gaps),
        "mixed": (k.ICM(KERNEL, B), [lk.Gaussian(0.3), "bernoulli", lk.NegativeBinomial(0.2)], mixed),
        "softmax": (KERNEL, "categorical", classes),
        "softmax own kernels": (k.Independent([KERNEL, k.SE(1.0), k.SE(2.0)]), "categorical", classes),
    }[name]
    return GP(kernel, mean=means.Linear([0.1, -0.2], 0.3), likelihood=likelihood), X, Y


CONCAVE = ["probit", "logit", "poisson", "negative binomial", "multi-label", "independent labels", "mixed"]
EVERY = [*CONCAVE, "student", "custom", "softmax", "softmax own kernels"]
PAIRS = [
    *itertools.product(EVERY, ["laplace", "variational", SPARSE]),
    *itertools.product(CONCAVE, ["ep", "kronecker"]),
]


def symmetric_direction(rng, path, value):
    direction = rng.normal(size=np.shape(value))
    return direction + direction.T if path.endswith("B") else direction * value


@pytest.mark.parametrize(("name", "solver"), PAIRS, ids=lambda value: value if isinstance(value, str) else "sparse")
def test_gradient_matches_differences(name, solver, rng):
    gp, X, Y = problem(name)
    gp = gp.replace(solver=solver)
    gradient = gp.log_likelihood_and_gradient(X, Y)[1]
    assert list(gradient) == list(gp.parameters)
    for group in {path.split(".")[0] for path in gp.parameters}:
        moves = {p: symmetric_direction(rng, p, v) for p, v in gp.parameters.items() if p.startswith(group)}
        above, below = (
            gp.with_parameters({p: gp.parameters[p] + h * move for p, move in moves.items()}).log_likelihood(X, Y)
            for h in (3e-4, -3e-4)
        )
        assert_close(sum(np.sum(gradient[p] * move) for p, move in moves.items()), (above - below) / 6e-4, 2e-3)


@pytest.mark.parametrize("name", ["probit", "mixed", "softmax", "student"])
def test_leave_one_out_gradient_matches_differences(name, rng):
    gp, X, Y = problem(name)
    found = gp.replace(solver=SPARSE).condition(X, Y).factorisation
    theta = found.theta
    direction = rng.normal() * theta * (np.arange(len(theta)) < found.model.layout.zero)
    direction[:2] *= [1.5, -0.5]
    above, below = (HeldSites(found, theta + h * direction).log_likelihood for h in (1e-5, -1e-5))
    assert_close(np.dot(HeldSites(found, theta).gradient(), direction), (above - below) / 2e-5, 1e-4)


@pytest.mark.parametrize("solver", ["laplace", "ep", "variational"])
def test_gaussian_outputs_give_exact_regression(solver, rng):
    X, new, Y = rng.normal(size=(25, 2)), rng.normal(size=(5, 2)), rng.normal(size=(25, 3))
    Y[rng.random(Y.shape) < 0.2] = np.nan
    gp = GP(k.ICM(KERNEL, B), noise=[0.1, 0.2, 0.3], mean=0.2)
    reference, exact = naive.condition(gp, X, Y), gp.condition(X, Y)
    post = gp.replace(solver=solver).condition(X, Y)
    assert post.solver == solver
    assert_close(post.log_likelihood, reference.log_likelihood, 1e-6)
    prediction = post.predict(new)
    for found, expected in zip((prediction.mean, prediction.std), reference.predict(new), strict=False):
        assert_close(found, expected, 1e-5)
    assert_close(prediction.output_covariance, exact.predict(new).output_covariance, 1e-5)
    assert_close(post.covariance(new, new[:2]), reference.covariance(new, new[:2]), 1e-5)
    assert_close(post.impute().std, exact.impute().std, 1e-5)
    for by in ("row", "cell"):
        assert_close(post.loo(by).mean, exact.loo(by).mean, 1e-5)
        assert_close(post.loo(by).std, exact.loo(by).std, 1e-5)


def test_laplace_agrees_with_scikit_learn(rng):
    sk = pytest.importorskip("sklearn.gaussian_process")
    _, X, y = problem("logit", 80)
    new = rng.normal(size=(20, 2))
    peer = sk.GaussianProcessClassifier(3.0 * sk.kernels.RBF([0.9, 1.6]), optimizer=None).fit(X, y)
    gp = GP(k.SE([0.9, 1.6], 3.0), likelihood=lk.Bernoulli("logit"), solver="laplace")
    value, gradient = gp.log_likelihood_and_gradient(X, y)
    expected, by_logs = peer.log_marginal_likelihood(peer.kernel_.theta, eval_gradient=True)
    assert_close(value, expected, 1e-7)
    assert_close(
        np.append(3.0 * gradient["kernel.variance"], gradient["kernel.lengthscale"] * [0.9, 1.6]), by_logs, 1e-5
    )
    assert_close(gp.condition(X, y).predict(new).probabilities, peer.predict_proba(new)[:, 1], 1e-3)


@pytest.mark.filterwarnings("ignore")
def test_propagation_agrees_with_gpy(rng):
    GPy = pytest.importorskip("GPy")
    _, X, y = problem("probit")
    new = rng.normal(size=(20, 2))
    method = GPy.inference.latent_function_inference.EP(epsilon=1e-14)
    kernel = GPy.kern.RBF(2, 3.0, [0.9, 1.6], ARD=True)
    peer = GPy.core.GP(X, y[:, None] * 1.0, kernel, GPy.likelihoods.Bernoulli(), inference_method=method)
    post = GP(k.SE([0.9, 1.6], 3.0)).condition(X, y)
    assert post.solver == "ep"
    assert_close(post.log_likelihood, float(peer.log_likelihood()), 1e-7)
    assert_close(post.predict(new).probabilities, peer.predict(new)[0][:, 0], 1e-5)


def prior_draws(gp, X, m, count=400_000):
    """(count, m, n)."""
    K = np.kron(np.eye(m), gp.kernel(X))
    return (np.random.default_rng(0).normal(size=(count, len(K))) @ np.linalg.cholesky(K).T).reshape(count, m, -1)


@pytest.mark.parametrize(
    ("likelihood", "y", "new"),
    [
        (lk.Bernoulli(), [1, 0, 1, 1], 1),
        (lk.Bernoulli("logit"), [1, 0, 1, 1], 0),
        (lk.Poisson(), [2, 0, 3, 1], 2),
        (lk.NegativeBinomial(0.4), [2, 0, 5, 1], 1),
        (lk.StudentT(5.0, 0.4), [0.3, -0.5, 1.0, 0.2], 0.4),
    ],
    ids=repr,
)
def test_close_to_brute_force(likelihood, y, new):
    gp, X = GP(k.SE(1.0), likelihood=likelihood), np.array([-1.5, -0.4, 0.5, 1.7, 0.9])
    F = prior_draws(gp, X, 1, 200_000)[:, 0]
    densities = np.exp(likelihood.log_density(np.array([*y, new], dtype=float), F))
    evidence = np.log(densities[:, :4].prod(axis=1).mean())
    held_out = np.log(densities.prod(axis=1).mean()) - evidence
    for solver, tolerance in [("laplace", 0.2), ("variational", 0.06), ("ep", 0.01)][: 2 + likelihood.log_concave]:
        post = gp.replace(solver=solver).condition(X[:4], y)
        assert abs(post.log_likelihood - evidence) < tolerance
        assert abs(post.log_predictive_density(X[4:], [new])[0] - held_out) < tolerance


@pytest.mark.parametrize(("solver", "tolerance"), [("laplace", 0.1), ("variational", 0.25)])
def test_softmax_is_close_to_brute_force(solver, tolerance):
    gp, X, y = (
        GP(k.SE(1.0), likelihood="categorical", solver=solver),
        np.array([-1.5, -0.4, 0.5, 1.7, 0.9]),
        [0, 1, 2, 2],
    )
    P = special.softmax(prior_draws(gp, X, 3, 100_000), axis=1)
    weights, post = P[:, y, range(4)].prod(axis=1), gp.condition(X[:4], y)
    assert abs(post.log_likelihood - np.log(weights.mean())) < tolerance
    assert_close(post.predict(X[4:]).probabilities[0], weights @ P[:, :, 4] / weights.sum(), 0.03)


def test_softmax_algebra_matches_one_large_matrix(rng):
    gp, X, y = problem("softmax own kernels", 20)
    X, y, new = np.delete(X, 3, axis=0), np.delete(y, 3), rng.normal(size=(4, 2))
    post = gp.replace(solver="laplace").condition(X, y)
    K, f, level = gp.kernel(X), post.latent_mean(X).T, naive.prior_mean(gp, X, 3)
    p, indicators = special.softmax(f, axis=0), np.arange(3)[:, None] == y
    stacked = np.vstack([np.diag(row) for row in p])
    W, alpha = np.diag(p.ravel()) - stacked @ stacked.T, (indicators - p).ravel()
    assert_close(f.ravel(), level + K @ alpha, 1e-7)
    A, cross = np.eye(len(K)) + K @ W, gp.kernel(X, new)
    assert_close(
        post.log_likelihood, np.log(p[indicators]).sum() - (alpha @ K @ alpha + np.linalg.slogdet(A)[1]) / 2, 1e-7
    )
    expected = gp.kernel(new) - cross.T @ W @ np.linalg.solve(A, cross)
    assert_close(post.covariance(new), expected, 1e-6)
    assert_close(post.predict(new).latent_covariance, np.einsum("ibjb->bij", expected.reshape(3, 4, 3, 4)), 1e-6)


@pytest.mark.parametrize("max_memory", [8e9, None])
def test_kronecker_products_give_the_dense_posterior(max_memory, rng):
    gp, X, Y = problem("multi-label", 60)
    new, dense = rng.normal(size=(5, 2)), gp.replace(solver="laplace").condition(X, Y)
    gp = gp.replace(solver="kronecker")
    post = gp.replace(max_memory=max_memory or gp.condition(X, Y).factorisation.plan.memory + 1).condition(X, Y)
    assert post.converged and post.factorisation.plan.algebra.can_factorise == bool(max_memory)
    assert_close(post.predict(new).probabilities, dense.predict(new).probabilities, 1e-5)
    assert abs(post.log_likelihood - dense.log_likelihood) < 1.5


@pytest.mark.parametrize("name", ["probit", "mixed", "softmax"])
def test_minibatches_change_nothing(name, rng):
    gp, X, Y = problem(name)
    whole, batched = (gp.replace(solver=SPARSE.replace(batch=size)).condition(X, Y) for size in (1000, 7))
    assert_close(batched.log_likelihood, whole.log_likelihood, 1e-8)
    assert_close(batched.predict(X).mean, whole.predict(X).mean, 1e-4)


@pytest.mark.parametrize("name", ["softmax", "softmax own kernels"])
def test_classes_taken_one_at_a_time_keep_their_covariances_and_slopes(name, rng):
    gp, X, Y = problem(name)
    post, new, step = gp.replace(solver=SPARSE).condition(X, Y), rng.normal(size=(3, 2)), np.array([1e-5, 0])
    draws = post.sample(new, 40_000).transpose(0, 2, 1).reshape(-1, 9)
    assert_close(np.cov(draws.T), post.covariance(new), 0.04)
    above, below, slopes = post.predict(new + step), post.predict(new - step), post.gradient(new)
    assert_close(slopes.mean[..., 0], (above.latent_mean - below.latent_mean) / 2e-5, 1e-4)
    assert_close(slopes.latent_std[..., 0], (above.latent_std - below.latent_std) / 2e-5, 1e-4)


@pytest.mark.parametrize("solver", ["ep", "kronecker"])
def test_many_points_get_the_variances_that_few_do(solver, rng):
    gp, X, Y = problem("mixed")
    post, new = gp.replace(solver=solver).condition(X, Y), rng.normal(size=(150, 2))
    assert_close(post.predict(new).latent_std[:9], post.predict(new[:9]).latent_std)


@dataclass(frozen=True, eq=False, repr=False)
class Newcomer(solvers.Solver):
    """A regression solver that inference has never heard of."""

    def plan(self, model, data, budget):
        return solvers.Dense().plan(model, data, budget)


METHODS = {"laplace": solvers.Laplace, "ep": solvers.ExpectationPropagation}


def assert_same_posterior(gp, solver, X, Y, name, tolerance=1e-5):
    """As on the dense solver."""
    found, dense, new = gp.replace(solver=solver), gp.replace(solver=solver.replace(solver="dense")), X[:5] + 0.1
    (value, gradient), (expected, slopes) = (one.log_likelihood_and_gradient(X, Y) for one in (found, dense))
    assert_close(value, expected, tolerance)
    assert_close(*(np.concatenate(list(each.values()), axis=None) for each in (gradient, slopes)), 10 * tolerance)
    post, reference = found.condition(X, Y), dense.condition(X, Y)
    assert post.converged and post.solver.endswith(name)
    for ask in (lambda p: p.predict(new), lambda p: p.loo()):
        assert_close(ask(post).latent_mean, ask(reference).latent_mean, 10 * tolerance)
        assert_close(ask(post).latent_std, ask(reference).latent_std, 10 * tolerance)
    assert_close(post.covariance(new), reference.covariance(new), 10 * tolerance)
    assert_close(post.gradient(new).mean, reference.gradient(new).mean, 10 * tolerance)
    assert_close(post.sample(new, 4000).std(axis=0), reference.predict(new).latent_std, 0.06)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["probit", "poisson", "negative binomial", "multi-label", "mixed"])
@pytest.mark.parametrize(
    ("solver", "called"),
    [(Newcomer(), "on dense"), (solvers.Vecchia(120), "on vecchia"), (solvers.Inducing(120), "on inducing")],
)
def test_sites_run_on_any_solver_that_takes_known_variances(method, name, solver, called):
    gp, X, Y = problem(name, 25)
    assert_same_posterior(gp, METHODS[method](solver=solver), X, Y, called, 1e-5 if called == "on dense" else 1e-3)


def test_outliers_run_on_any_exact_solver():
    gp, X, y = problem("student")
    assert_same_posterior(gp, solvers.Laplace(solver=Newcomer()), X, y, "on dense")


@pytest.mark.parametrize("method", METHODS)
def test_unlinked_outputs_are_solved_apart(method):
    gp, X, Y = problem("independent labels", 250)
    assert_same_posterior(gp, METHODS[method](), X, Y, "in 3 groups", 1e-4)


@pytest.mark.parametrize(("name", "method"), [*itertools.product(["probit", "mixed"], METHODS), ("student", "laplace")])
def test_replicates_cost_as_one(name, method):
    gp, X, Y = problem(name, 300)
    assert_same_posterior(gp, METHODS[method](), np.round(2 * X) / 2, Y, "with replicates", 1e-4)


def test_neighbours_follow_rough_counts(rng, monkeypatch):
    X, kernel = rng.uniform(0, 10, (700, 2)), k.Matern32(0.8, 1.5)
    y = rng.poisson(np.exp(1 + np.linalg.cholesky(kernel(X) + 1e-8 * np.eye(700)) @ rng.normal(size=700)))
    near, dense = (
        GP(k.Matern32(), likelihood="poisson", solver=solver).fit(X[:500], y[:500]) for solver in ("vecchia", "dense")
    )
    assert near.converged and near.solver == "laplace on vecchia"
    assert abs(near.log_likelihood - dense.log_likelihood) < 1
    assert_close(near.predict(X[500:]).latent_mean, dense.predict(X[500:]).latent_mean, 0.03)
    for limit, value in {"INDUCING_POINTS": 32, "DENSE_FLOPS": 4e8, "FINER_FLOPS": 0}.items():
        monkeypatch.setattr(f"fastgp.inference.choice.{limit}", value)
    assert GP(k.Matern32(), likelihood="poisson").fit(X[:500], y[:500]).solver == near.solver
