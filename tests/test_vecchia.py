import pickle

import numpy as np
import pytest
from contract import Case, SolverContract, assert_close
from problems import INPUT_KERNELS, MULTI_OUTPUT, multi_output, single_output
from threadpoolctl import threadpool_limits

import fastgp
from fastgp import GP, Fixed, naive
from fastgp import kernels as k
from fastgp._native import core
from fastgp.solvers import Vecchia
from fastgp.solvers.vecchia.cells import coarse_to_fine
from fastgp.solvers.vecchia.likelihood import VecchiaLikelihood

EVERY_NEIGHBOR = Vecchia(neighbors=100)


class TestOneOutputWithEveryNeighbor(SolverContract):
    @pytest.fixture(params=INPUT_KERNELS)
    def case(self, request):
        return single_output(request.param, EVERY_NEIGHBOR)


class TestOutputsWithEveryNeighbor(SolverContract):
    @pytest.fixture(params=MULTI_OUTPUT)
    def case(self, request):
        return multi_output(request.param, EVERY_NEIGHBOR, n=15, missing=0.3, known_noise=True)


class TestEachInstructionSet(SolverContract):
    @pytest.fixture(params=["lmc", "convolved"])
    def case(self, request, instruction_set):
        return multi_output(request.param, EVERY_NEIGHBOR, n=14)


class TestRepeatedRows(SolverContract):
    @pytest.fixture(params=["full noise", "independent"])
    def case(self, request):
        case = multi_output(request.param, EVERY_NEIGHBOR, n=16)
        return case._replace(X=case.X[np.arange(16) % 7])


@pytest.mark.parametrize(("n", "d"), [(1, 1), (33, 2), (700, 1), (900, 3), (300, 30)])
def test_the_tree_finds_the_nearest_earlier_points(n, d, rng, instruction_set):
    points, queries = rng.normal(size=(n, d)).round(1), rng.normal(size=(50, d))
    limits = rng.integers(0, n + 1, 50).astype(np.intc)
    distances = ((queries[:, None] - points) ** 2).sum(axis=2)
    for found, own, limit in zip(core.Tree(points).nearest(queries, 12, n, limits), distances, limits, strict=True):
        found = found[found >= 0]
        assert len(set(found)) == min(12, limit) and (found < limit).all()
        np.testing.assert_allclose(np.sort(own[found]), np.sort(own[:limit])[:12])


def test_a_hurried_search_still_fills_its_sets():
    found = core.Tree(np.ones((500, 2))).nearest(np.zeros((1, 2)), 100, 1)
    assert len(set(found[0])) == 100 and found.min() >= 0


def test_every_beginning_of_the_order_covers_the_points(rng):
    x = rng.permutation(np.linspace(0, 1, 3000))
    order = coarse_to_fine(x[:, None])
    assert np.array_equal(np.sort(order), np.arange(3000))
    for count in (20, 100, 700):
        assert np.diff(np.sort(x[order[:count]]), prepend=0, append=1).max() < 3.5 / count


@pytest.fixture(params=["full noise", "lmc", "independent", "convolved"])
def sparse(request):
    case = multi_output(request.param, Vecchia(7, 9), n=40, missing=0.2, known_noise=True)
    filled = ~np.isnan(case.Y).all(axis=1)
    return Case(case.gp, *(part[filled] for part in case.data))


def test_the_likelihood_is_the_product_of_textbook_conditionals(sparse):
    factorisation, reference = sparse.gp.condition(*sparse.data).factorisation, naive.condition(sparse.gp, *sparse.data)
    cells, total = factorisation.finder.cells, 0.0
    stacked = cells.outputs * reference.n + cells.rows
    residuals = reference.y - naive.prior_mean(sparse.gp, sparse.X, reference.m)
    for number, neighbors in enumerate(factorisation.terms.neighbors):
        earlier = number if factorisation.finder.is_linked else np.sum(cells.outputs[:number] == cells.outputs[number])
        assert neighbors.max() < number and len(set(neighbors) - {-1}) == min(7, earlier)
        members = stacked[[*neighbors[neighbors >= 0], number]]
        root = np.linalg.cholesky(reference.C[np.ix_(members, members)])
        total -= np.linalg.solve(root, residuals[members])[-1] ** 2 / 2 + np.log(root[-1, -1] * np.sqrt(2 * np.pi))
    assert_close(factorisation.log_likelihood, total)


def test_the_gradient_with_few_neighbors_matches_differences(sparse, rng):
    SolverContract().test_gradient_matches_differences(sparse, rng)


def test_pieces_add_up_after_pickling(sparse):
    factorisation = sparse.gp.condition(*sparse.data).factorisation
    pieces = pickle.loads(pickle.dumps(factorisation.terms.split(3)))
    values, gradients = zip(*(piece.log_likelihood(factorisation.theta, True) for piece in pieces), strict=True)
    assert_close(sum(values), factorisation.log_likelihood)
    assert_close(sum(gradients), factorisation.gradient())


def test_covariances_agree_with_variances_and_exceed_the_exact_ones(sparse, rng):
    post, new = sparse.gp.condition(*sparse.data), rng.normal(size=(8, 3))
    joint, prediction = post.covariance(new), post.predict(new)
    assert_close(joint.diagonal(), prediction.latent_std.T.ravel() ** 2)
    assert_close(np.einsum("ibjb->bij", joint.reshape(3, 8, 3, 8)), post.factorisation.predictor.output_covariance(new))
    assert np.linalg.eigvalsh(joint - naive.condition(sparse.gp, *sparse.data).covariance(new))[0] > -1e-9


def test_input_gradients_match_differences(sparse, rng):
    post, new = sparse.gp.condition(*sparse.data), rng.normal(size=(4, 3))
    gradient, step = post.gradient(new), np.array([0, 1e-7, 0])
    above, below = post.predict(new + step), post.predict(new - step)
    assert_close(gradient.mean[..., 1], (above.mean - below.mean) / 2e-7, 1e-5)
    assert_close(gradient.latent_std[..., 1], (above.latent_std - below.latent_std) / 2e-7, 1e-5)


def draw(gp, X, rng, m=1):
    covariance = naive.prior_covariance(gp, X, X, m) + gp.noise * np.eye(m * len(X))
    return (np.linalg.cholesky(covariance) @ rng.normal(size=m * len(X))).reshape(m, -1).T


def test_the_curvature_estimates_the_fisher_information(rng):
    gp, X = GP(k.Matern32([0.1, 0.2]), noise=0.05, mean=0.0), rng.random((900, 2))
    y = draw(gp, X, rng)
    ours, exact = (gp.replace(solver=solver).condition(X, y).factorisation for solver in ("vecchia", "dense"))
    directions = np.diag(ours.theta)[:, ours.theta != 0]
    found = VecchiaLikelihood(ours.terms)(ours.theta).curvature(directions)
    np.testing.assert_allclose(found.diagonal(), exact.curvature(directions).diagonal(), rtol=0.25)


B = np.array([[1.0, 0.9, 0.0], [0.9, 1.0, -0.3], [0.0, -0.3, 1.0]])
NEARLY_EXACT = {
    "an irrelevant column": (k.Matern32([0.02, 100.0]), 1),
    "periodic": (k.Periodic(0.5, period=0.05, columns=0) * k.Matern32(3.0), 1),
    "icm": (k.ICM(k.Matern32([0.2, 0.4]), B), 3),
    "each its own column": (k.Independent([k.Matern32(0.05, columns=0), k.Matern32(0.05, columns=1)]), 2),
    "shifted": (k.Convolved([0.05, 0.06, 0.07], B, [0.0, 0.3, -0.2], columns=0), 3),
}


@pytest.mark.parametrize("name", NEARLY_EXACT)
def test_the_default_neighbors_are_nearly_exact(name, rng):
    kernel, m = NEARLY_EXACT[name]
    gp, X = GP(kernel, noise=0.01), rng.random((600 // m, 2))
    Y = np.where(rng.random((len(X), m)) < 0.2, np.nan, draw(gp, X, rng, m))
    ours, exact = (gp.replace(solver=solver).condition(X, Y) for solver in ("vecchia", "dense"))
    assert ours.solver == "vecchia" and not ours.exact
    assert abs(ours.log_likelihood - exact.log_likelihood) < 0.03 * Y.size
    for found, expected in (ours.impute(), exact.impute()), (ours.loo("cell"), exact.loo("cell")):
        asked = expected.std > 0
        assert np.sqrt(np.mean(((found.mean - expected.mean)[asked] / expected.std[asked]) ** 2)) < 0.1
        np.testing.assert_allclose(found.std[asked], expected.std[asked], rtol=0.03)


def test_a_long_gap_is_bridged_from_both_ends_and_by_the_other_output(rng):
    gp, X = GP(k.ICM(k.Matern12(1.0), B[:2, :2]), noise=1e-4), np.linspace(0, 1, 700)[:, None]
    Y = draw(gp, X, rng, 2)
    Y[200:450, 0] = np.nan
    ours, exact = (gp.replace(solver=solver).condition(X, Y).impute() for solver in ("vecchia", "dense"))
    np.testing.assert_allclose(ours.std[200:450], exact.std[200:450], rtol=0.05)


def test_a_prediction_depends_on_neither_its_company_nor_the_threads(rng):
    X, new = rng.random((3000, 2)), 1.5 * rng.random((300, 2))
    post = GP(k.Matern12(0.2), noise=0.01, solver="vecchia").condition(X, np.sin(9 * X[:, 0]))
    with threadpool_limits(1):
        alone = pickle.loads(pickle.dumps(post))
        expected = alone.log_likelihood, np.concatenate([alone.mean(part) for part in np.split(new, 20)])
    with threadpool_limits(2):
        assert post.log_likelihood == expected[0]
        assert_close(post.mean(new), expected[1], 1e-12)


def test_no_noise_interpolates_and_reports_jitter():
    X = np.linspace(0, 1, 500)
    post = GP(k.SE(1.0), noise=Fixed(0), solver="vecchia").condition(X, np.sin(3 * X))
    assert 0 < post.jitter < 1e-9 and np.isfinite(post.log_likelihood)
    assert_close(post.predict(X[1:] - 1e-3).mean, np.sin(3 * (X[1:] - 1e-3)), 1e-5)


@pytest.mark.parametrize("settings", [{"neighbors": 0}, {"neighbors": 2.0}, {"prediction_neighbors": -1}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match="neighbors"):
        Vecchia(**settings)


def test_too_many_neighbors_are_refused():
    with pytest.raises(ValueError, match="at most 2,000"):
        GP(k.SE(1.0), noise=0.1, solver=Vecchia(2500)).condition(np.arange(3000), np.zeros(3000))


@pytest.mark.parametrize("solver", [fastgp.solvers.Vecchia(4), fastgp.solvers.Inducing(np.linspace(0, 1, 5))])
def test_the_gradient_in_a_warp_is_that_of_the_approximation(solver, rng):
    X, y = rng.uniform(size=60), rng.uniform(1, 3, 60)
    gp = fastgp.GP(fastgp.kernels.Matern32(0.3), 0.2, warp=fastgp.warps.BoxCox(0.5), solver=solver)
    below, above = (gp.with_parameters({"warp.power": 0.5 + step}).log_likelihood(X, y) for step in (-1e-6, 1e-6))
    assert gp.log_likelihood_and_gradient(X, y)[1]["warp.power"] == pytest.approx((above - below) / 2e-6, rel=1e-6)
