import numpy as np
import pytest
from contract import SolverContract, assert_close
from problems import INPUT_KERNELS, MULTI_OUTPUT, multi_output, single_output

import fastgp
from fastgp import GP, Fixed, naive
from fastgp import kernels as k
from fastgp.solvers import Inducing
from fastgp.solvers.inducing import bound

EVERY_POINT = Inducing(points=100)


class TestOneOutputWithEveryPoint(SolverContract):
    tolerance = 1e-7

    @pytest.fixture(params=INPUT_KERNELS)
    def case(self, request):
        return single_output(request.param, EVERY_POINT)


class TestOutputsWithEveryPoint(SolverContract):
    # Cells that span a singular B's functions miss those that a step in B adds, so the gradient there is the bound's.
    @pytest.fixture(params=[name for name in MULTI_OUTPUT if name != "singular B"])
    def case(self, request):
        return multi_output(request.param, EVERY_POINT, n=15, missing=0.3, known_noise=True)


def few_points(name):
    case = multi_output(name, "auto", n=40, missing=0.2, known_noise=True)
    return case._replace(gp=case.gp.replace(solver=Inducing(case.X[:6] + 0.1)))


@pytest.fixture(params=["low rank", "lmc", "convolved"])
def case(request, monkeypatch):
    monkeypatch.setattr(bound, "BLOCK_NUMBERS", 400)
    monkeypatch.setattr(bound, "CORRELATED_BLOCK", 20)
    return few_points(request.param)


def textbook(case):
    """K, Q and Λ among the observed cells, and their residuals."""
    reference, Z = naive.condition(case.gp, *case.data), case.gp.solver.points
    seen, m = reference.seen, reference.m
    K = naive.prior_covariance(case.gp, case.X, case.X, m)[np.ix_(seen, seen)]
    cross = naive.prior_covariance(case.gp, Z, case.X, m)[:, seen]
    Q = cross.T @ np.linalg.solve(naive.prior_covariance(case.gp, Z, Z, m), cross)
    return K, Q, reference.C[np.ix_(seen, seen)] - K, (reference.y - naive.prior_mean(case.gp, case.X, m))[seen]


def test_the_bound_is_the_textbook_one_and_below_the_evidence(case):
    K, Q, noise, residuals = textbook(case)
    gaussian = np.linalg.slogdet(2 * np.pi * (Q + noise))[1] + residuals @ np.linalg.solve(Q + noise, residuals)
    found = case.gp.log_likelihood(*case.data)
    assert_close(found, -(gaussian + np.trace(np.linalg.solve(noise, K - Q))) / 2)
    assert found < naive.condition(case.gp, *case.data).log_likelihood


def test_the_gradient_with_few_points_matches_differences(case, rng):
    SolverContract().test_gradient_matches_differences(case, rng)


def test_solves_are_with_the_low_rank_covariance(case, rng):
    _, Q, noise, _ = textbook(case)
    vectors, seen = rng.normal(size=(3, 40, 2)), ~np.isnan(case.Y.T)
    found = case.gp.condition(*case.data).factorisation.solve(vectors)
    assert_close(found[seen], np.linalg.solve(Q + noise, vectors[seen]))


def test_leaving_a_row_out_equals_predicting_it(case):
    left_out = case.gp.condition(*case.data).loo()
    again = case.gp.condition(*(part[1:] for part in case.data)).predict(case.X[:1], y_var=case.y_var[:1])
    seen = ~np.isnan(case.Y[0])
    assert_close(left_out.mean[0, seen], again.mean[0, seen])
    assert_close(left_out.std[0, seen], again.std[0, seen])


@pytest.mark.parametrize("name", ["full noise", "convolved"])
def test_with_every_point_the_curvature_is_the_exact_one(name, rng):
    case = multi_output(name, EVERY_POINT, n=15, missing=0.3)
    ours, exact = (gp.condition(*case.data).factorisation for gp in (case.gp, case.gp.replace(solver="dense")))
    directions = rng.normal(size=(len(ours.theta), 1)) * ours.theta[:, None] ** [1, 2, 3]
    for slots in (ours.model.noise, np.reshape(ours.model.terms[0].table, (3, 3))):
        directions[slots] += directions[slots.T]
    assert_close(ours.curvature(directions), exact.curvature(directions), 1e-7)


def test_a_smooth_function_needs_few_points(rng):
    X = rng.random((2000, 2))
    y, gp = np.sin(4 * X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=2000), GP(k.SE(0.5), noise=0.01)
    post, exact = gp.replace(solver="inducing").condition(X, y), gp.condition(X, y)
    assert (post.solver, post.exact) == ("inducing", False)
    assert len(post.factorisation.points) < 100
    assert -1 < post.log_likelihood - exact.log_likelihood < 0
    assert_close(post.mean(X[:50] * 0.9), exact.mean(X[:50] * 0.9), 1e-3)


def test_fit_reaches_the_exact_optimum(rng):
    X = rng.random((300, 2))
    y = np.sin(5 * X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=300)
    ours, exact = (fastgp.fit(X, y, kernel=k.SE(), solver=solver) for solver in (Inducing(60), "exact"))
    assert ours.converged and ours.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.1)


def test_no_noise_is_reported_as_jitter():
    X = np.linspace(0, 1, 40)
    post = GP(k.SE(0.3), noise=Fixed(0), solver="inducing").condition(X, np.sin(4 * X))
    assert 0 < post.jitter < 1e-8
    assert_close(post.mean(X[1:] - 0.01), np.sin(4 * (X[1:] - 0.01)), 1e-4)


@pytest.mark.parametrize("points", [0, 2.5, True, [[np.nan]], np.zeros((0, 2))])
def test_bad_points_are_refused(points):
    with pytest.raises(ValueError, match="points"):
        Inducing(points)


def test_points_must_suit_the_data_and_the_memory():
    X = np.arange(3000.0)
    with pytest.raises(ValueError, match="points has shape"):
        GP(k.SE(1.0), noise=0.1, solver=Inducing(np.zeros((4, 2)))).condition(X, X)
    with pytest.raises(MemoryError, match="inducing"):
        fastgp.fit(X, X, solver=Inducing(2000), max_memory=1e7)
