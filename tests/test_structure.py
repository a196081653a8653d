"""Finding structure in the data, and the conjugate-gradient solver."""

import numpy as np
import pytest
from contract import assert_close, covariance_matrix, with_gaps
from problems import SEPARABLE, multi_output, on_a_grid
from scipy.linalg import hadamard

import fastgp
from fastgp import GP, naive, solvers
from fastgp import kernels as k
from fastgp.cli.timing import flattened
from fastgp.linalg.conjugate import conjugate_gradients
from fastgp.solvers import gaps


def lattice(*sizes):
    return np.stack(np.meshgrid(*(np.linspace(0, 1, size) for size in sizes)), axis=-1).reshape(-1, len(sizes))


@pytest.mark.parametrize(
    ("n", "m", "missing", "expected"),
    [
        (10, 2, 0, "dense"),
        (200, 4, 0, "kronecker"),
        (200, 4, 0.02, "kronecker with gaps"),
        (200, 4, 0.7, "dense"),
        (400, 70, 0.4, "kronecker with conjugate gradients"),
    ],
)
def test_auto_picks_by_the_gaps(rng, n, m, missing, expected):
    Y = rng.normal(size=(n, m))
    Y[1:][rng.random((n - 1, m)) < missing] = np.nan
    Y[np.isnan(Y).all(axis=1), 0] = 0.0
    posterior = GP(k.ICM(k.SE(0.3), covariance_matrix(rng, m)), 0.5).condition(rng.random((n, 2)), Y)
    assert posterior.solver == expected and posterior.exact == ("conjugate" not in expected)


def test_a_grid_is_found_in_any_row_order_only_under_a_product(rng):
    X = rng.permutation(lattice(30, 25))
    y = rng.normal(size=len(X))
    for kernel, expected in ((k.SE([0.2, 0.3]), "grid"), (k.Matern32([0.2, 0.3]), "dense")):
        posterior = GP(kernel, 0.1).condition(X, y)
        assert posterior.solver == expected
        assert_close(posterior.log_likelihood, naive.log_likelihood(posterior.gp, X, y))


@pytest.mark.parametrize("holes", [0, 20])
def test_the_default_on_a_large_grid_is_a_product(rng, holes):
    X = rng.permutation(lattice(60, 50))[holes:]
    f = np.sin(5 * X[:, 0] + 3 * X[:, 1] ** 2)
    posterior = fastgp.fit(X, f + 0.1 * rng.normal(size=len(X)))
    assert posterior.solver.startswith("grid") and posterior.exact
    assert np.std(posterior.mean(X) - f) < 0.02


@pytest.mark.parametrize("name", [*SEPARABLE, "holes"])
def test_conjugate_gradients_agree_with_the_dense_answer(name, rng):
    solver = solvers.ConjugateGradients(probes=600)
    case = on_a_grid(name, solver) if name == "holes" else multi_output(name, solver, missing=0.3)
    posterior, reference = case.gp.condition(*case.data), naive.condition(case.gp, *case.data)
    new = rng.normal(size=(5, 3))
    mean, std, _ = reference.predict(new)
    assert posterior.converged and not posterior.exact and "conjugate gradients" in str(posterior)
    assert_close(posterior.mean(new), mean, 1e-8)
    np.testing.assert_allclose(posterior.predict(new).std, std, rtol=0.03)
    value = case.gp.log_likelihood_and_gradient(*case.data)[0]
    assert value == pytest.approx(reference.log_likelihood, abs=1.0) and value == case.gp.log_likelihood(*case.data)


@pytest.mark.parametrize("name", [*SEPARABLE, "holes"])
def test_conjugate_gradients_are_exact_with_a_complete_set_of_probes(name, rng, monkeypatch):
    """Signs whose outer products average to the identity, as random ones do only in the limit."""
    solver = solvers.ConjugateGradients(probes=256)
    case = on_a_grid(name, solver) if name == "holes" else multi_output(name, solver, missing=0.3)
    batches = np.split(hadamard(256, float), 256 // gaps.FITTING_PROBES, axis=1)
    monkeypatch.setattr(gaps.Iterative, "_signs", lambda _, shape, i: batches[i][: np.prod(shape)].reshape(*shape, -1))
    monkeypatch.setattr(gaps, "PROBE_TOLERANCE", 1e-11)
    reference, new = naive.condition(case.gp, *case.data), rng.normal(size=(5, 3))
    gradient = case.gp.log_likelihood_and_gradient(*case.data)[1]
    for path, expected in reference.gradient().items():
        assert_close(gradient[path], expected, 1e-7)
    assert_close(case.gp.condition(*case.data).predict(new).std, reference.predict(new)[1], 1e-7)


def test_the_gradient_from_random_probes_is_unbiased():
    case = multi_output("full noise", "dense", missing=0.3)
    each = [case.gp.replace(solver=solvers.ConjugateGradients(32, seed)) for seed in range(40)]
    found = np.array([flattened(*gp.log_likelihood_and_gradient(*case.data)) for gp in each])
    error = found.mean(axis=0) - flattened(*naive.log_likelihood_and_gradient(case.gp, *case.data))
    assert np.all(np.abs(error) < 4 * found.std(axis=0) / np.sqrt(len(found)) + 1e-7)


def test_a_fit_by_conjugate_gradients_matches_the_exact_one(rng):
    X = rng.uniform(0, 6, (120, 1))
    Y = with_gaps(rng, np.sin(X * [1, 2]) @ rng.normal(size=(2, 6)) + 0.2 * rng.normal(size=(120, 6)), 0.3)
    exact, iterative = (fastgp.fit(X, Y, kernel=k.ICM(k.SE()), solver=s) for s in ("exact", "conjugate_gradients"))
    assert iterative.converged
    assert iterative.gp.replace(solver="exact").log_likelihood(X, Y) > exact.log_likelihood - 1.5
    assert_close(iterative.impute().mean, exact.impute().mean, 0.01)


def test_a_missed_tolerance_is_not_converged(monkeypatch):
    monkeypatch.setattr(gaps, "conjugate_gradients", lambda *arguments: conjugate_gradients(*arguments, 2))
    case = multi_output("full noise", "conjugate_gradients", missing=0.3)
    assert not case.gp.condition(*case.data).converged


def test_lanczos_quadrature_gives_the_log_determinant(rng):
    A = covariance_matrix(rng, 12)
    solution = conjugate_gradients(lambda v: A @ v, np.eye(12), lambda v: v, 1e-12)
    assert_close(solution.vectors, np.linalg.inv(A))
    assert_close(solution.log_forms().sum(), np.linalg.slogdet(A)[1], 1e-8)


@pytest.mark.parametrize(
    ("solver", "kernel", "message"),
    [
        ("kronecker", k.Independent(k.SE(1.0)), "single ICM"),
        ("grid", k.ICM(k.SE(1.0), np.eye(2)), "do not lie on a grid"),
        ("grid", k.ICM(k.Matern32(1.0), np.eye(2)), "product over its axes"),
    ],
)
def test_a_named_solver_says_what_it_lacks(rng, solver, kernel, message):
    with pytest.raises(ValueError, match=message):
        GP(kernel, 0.1, solver=solver).condition(rng.random((20, 2)), rng.random((20, 2)))


@pytest.mark.parametrize(("solver", "missing"), [("kronecker", 0), ("kronecker", 0.1), ("grid", 0), ("grid", 0.1)])
def test_a_known_variance_for_each_output_keeps_the_structure(rng, solver, missing):
    X, new = np.stack(np.meshgrid(np.arange(5.0), np.arange(4.0)), axis=-1).reshape(-1, 2), rng.uniform(0, 4, (6, 2))
    Y = with_gaps(rng, rng.normal(size=(20, 3)), missing)
    y_var = 0 * Y + [0.3, 0.0, 0.05]
    gp = GP(k.ICM(k.SE([1.0, 2.0]), covariance_matrix(rng, 3)), [0.1, 0.2, 0.0], solver=solver)
    (value, gradient), expected = (
        gp.log_likelihood_and_gradient(X, Y, y_var),
        naive.log_likelihood_and_gradient(gp, X, Y, y_var),
    )
    assert_close(flattened(value, gradient), flattened(*expected))
    post, dense = (prior.condition(X, Y, y_var) for prior in (gp, gp.replace(solver="dense")))
    for query in (
        lambda p: p.predict(new),
        lambda p: p.impute(),
        lambda p: p.loo(),
        lambda p: p.update(new, new[:, [0, 1, 0]]).predict(X),
    ):
        assert_close(
            np.nan_to_num([query(post).mean, query(post).std]), np.nan_to_num([query(dense).mean, query(dense).std])
        )


@pytest.mark.parametrize("noise", [0.1, 1e-8])
def test_many_new_points_get_the_variances_that_few_do(rng, noise):
    X, new, Y = rng.random((12, 2)), rng.random((60, 2)), with_gaps(rng, rng.normal(size=(12, 9)), 0.2)
    kernel = k.ICM(k.SE(1.0), covariance_matrix(rng, 9)) + k.ICM(
        k.Linear(2.0), covariance_matrix(rng, 2), outputs=[7, 2]
    )
    post = GP(kernel, noise, solver="dense").condition(X, Y)
    few = np.concatenate([post.predict(part).latent_std for part in np.split(new, 6)])
    assert "_roots" not in vars(post.factorisation)
    assert post.predict(new).latent_std == pytest.approx(few, rel=1e-5) and "_roots" in vars(post.factorisation)
