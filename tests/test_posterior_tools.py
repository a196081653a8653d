import copy
import io
import tracemalloc

import numpy as np
import problems
import pytest
from contract import Case, assert_close, covariance_matrix, with_gaps
from scipy import stats

import fastgp
from fastgp import GP, Fixed, naive
from fastgp import kernels as k
from fastgp.posterior import covariance
from fastgp.posterior.sampling import choice
from fastgp.posterior.sampling.pathwise import pathwise_draws
from fastgp.posterior.sampling.tree import Tree
from fastgp.solvers.updated import Updated


def on_grid(solver, missing=0.0):
    rng = np.random.default_rng(4)
    X = np.stack(np.meshgrid(np.linspace(-2, 2, 5), np.linspace(-1, 1, 4), [0.0, 1.0]), axis=-1).reshape(-1, 3)
    Y = rng.normal(size=(len(X), 2))
    gp = GP(k.ICM(k.SE(problems.LENGTHS), covariance_matrix(rng, 2)), noise=[0.1, 0.2], solver=solver)
    return Case(gp, X, with_gaps(rng, Y, missing) if missing else Y)


def repeated():
    case = problems.multi_output("full noise", "auto", n=150)
    return case._replace(X=np.tile(case.X[:15], (10, 1)))


CASES = {
    **{name: lambda name=name: problems.single_output(name, "dense") for name in problems.INPUT_KERNELS},
    **{
        name: lambda name=name: problems.multi_output(name, "dense", missing=0.2, known_noise=True)
        for name in ("low rank", "lmc", "independent", "convolved sum")
    },
    "kronecker": lambda: problems.multi_output("full noise", "kronecker"),
    "singular": lambda: problems.multi_output("singular B", "kronecker"),
    "gaps": lambda: problems.multi_output("noise per output", "kronecker", missing=0.1),
    "groups": lambda: problems.multi_output("groups", "auto", n=120),
    "replicates": repeated,
    "grid": lambda: on_grid("grid"),
    "grid with gaps": lambda: on_grid("grid", 0.1),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]()


@pytest.fixture
def post(case):
    return case.gp.condition(*case.data)


@pytest.fixture
def reference(case):
    return naive.condition(case.gp, *case.data)


@pytest.fixture
def new():
    return problems.inputs(np.random.default_rng(5), 6)


def stacked_draws(draws):
    return draws.reshape(*draws.shape[:2], -1).transpose(0, 2, 1).reshape(len(draws), -1)


def assert_drawn_from(draws, mean, covariance):
    """To five standard errors."""
    std, errors = np.sqrt(covariance.diagonal()), stacked_draws(draws) - mean.T.ravel()
    assert np.abs(errors.mean(axis=0) / std).max() < 5 / len(draws) ** 0.5
    assert (
        np.abs((errors.T @ errors / len(draws) - covariance) / np.outer(std, std)).max() < 5 * (2 / len(draws)) ** 0.5
    )


def test_covariance(post, reference, new, monkeypatch):
    assert_close(post.covariance(new, new[:2], noise=True), reference.covariance(new, new[:2]))
    monkeypatch.setattr(covariance, "WORKSPACE", 4 * post.factorisation.predictor.doubles_per_covariance)
    assert_close(post.covariance(new, noise=True), reference.covariance(new) + np.kron(reference.noise, np.eye(6)))


@pytest.mark.parametrize("noise", [False, True])
def test_samples(post, new, noise):
    draws = post.sample(new, 20_000, seed=1, noise=noise)
    assert draws.shape == (20_000, *post.mean(new).shape)
    assert_drawn_from(draws, post.mean(new), post.covariance(new, noise=noise))


def test_pathwise_samples(post, case, new, rng):
    if all(term.is_separable for term in post.factorisation.model.terms):
        X = np.vstack([new, case.X[:1]])
        draws = pathwise_draws(post.factorisation, X, 4000, np.inf, rng).T
        assert_drawn_from(draws, np.zeros(draws.shape[1:]), post.covariance(X))
    else:
        pytest.skip("a convolved kernel is drawn from its posterior covariance")


class Identity:
    """In place of a generator: each normal is a new unit vector, so that draws are a root of their covariance."""

    def __init__(self, rng):
        self.used, self.permutation, self.random = 0, rng.permutation, rng.random

    def standard_normal(self, shape):
        self.used += shape[0]
        return np.eye(*shape, self.used - shape[0])


@pytest.mark.parametrize(("kernel", "d"), [(k.Matern12(0.1), 1), (k.SE(0.3), 2), (k.Matern32(0.2), 2)])
@pytest.mark.parametrize("m", [1, 2])
def test_the_tree_keeps_variances_and_nearly_keeps_covariances(kernel, d, m, rng):
    kernel, X = k.ICM(kernel, covariance_matrix(rng, m)), rng.random((1600 // m, d))
    K = kernel(X)
    tree = Tree(kernel, X, np.sqrt(K.diagonal()).reshape(m, -1), np.ones(d), Identity(rng))
    root = tree.draw(len(K), np.arange(20)).reshape(len(K), -1)
    assert_close(np.sum(root**2, axis=1), K.diagonal(), 1e-7)
    assert_close(root @ root.T, K, 1e-7 if d == 1 else 0.03)


@pytest.mark.parametrize("kernel", [k.Matern32(0.05), k.Convolved(0.05, np.eye(1))])
def test_many_points_are_drawn_without_their_covariance(kernel, rng):
    X, grid = rng.random(30), np.linspace(0, 1, 20_000)
    post = GP(kernel, noise=1e-4).condition(X, np.sin(6 * X))
    tracemalloc.start()
    draws = post.sample(grid, 40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    prediction = post.predict(grid)
    assert peak < 1e8
    assert np.mean(((draws - prediction.mean) / prediction.latent_std) ** 2) == pytest.approx(1, abs=0.2)
    assert np.abs(np.diff(draws)).max() < 0.01
    with pytest.raises(MemoryError, match="exact=True"):
        post.sample(grid, exact=True)


@pytest.mark.parametrize(("kernel", "m"), [(k.Matern12(0.3), 1), (k.SE(0.2), 1), (k.Matern32(0.3), 2)])
def test_draws_on_large_data_keep_variances_and_nearly_keep_correlations(kernel, m, rng, monkeypatch):
    monkeypatch.setattr(choice, "LARGE_DATA", 100)
    monkeypatch.setattr(choice, "EXACT_VALUES", 100)
    X, new = rng.random((200, 2)), 1.3 * rng.random((600 // m, 2))
    post = GP(k.ICM(kernel, covariance_matrix(rng, m)), noise=0.05).condition(X, rng.normal(size=(200, m)))
    errors, expected = stacked_draws(post.sample(new, 3000) - post.mean(new)), post.covariance(new)
    std = np.sqrt(expected.diagonal())
    assert_close(errors.std(axis=0) / std, np.ones(600), 0.15)
    assert np.abs(np.corrcoef(errors.T) - expected / np.outer(std, std)).mean() < 0.04


def test_samples_are_seeded_and_pass_through_noiseless_data():
    X = np.linspace(0, 1, 8)
    post = GP(k.SE(0.2), noise=Fixed(0)).condition(X, 1e6 * np.sin(X))
    assert_close(post.sample(X, 3), np.tile(1e6 * np.sin(X), (3, 1)))
    assert np.array_equal(post.sample(X + 0.1, 2, seed=3), post.sample(X + 0.1, 2, seed=3))
    assert not np.array_equal(post.sample(X + 0.1, 2, seed=3), post.sample(X + 0.1, 2, seed=4))
    with pytest.raises(ValueError, match="count is 0"):
        post.sample(X, 0)


def test_gradient(post, reference, new):
    found = post.gradient(new)
    assert found.mean.shape == found.latent_std.shape == (*post.mean(new).shape, 3)
    for column in range(2):
        above, below = (reference.predict(new + h * np.eye(3)[column]) for h in (1e-6, -1e-6))
        assert_close(found.mean[..., column], (above[0] - below[0]) / 2e-6, 1e-6)
        assert_close(found.latent_std[..., column], (above[2] - below[2]) / 2e-6, 1e-6)


@pytest.mark.parametrize("kernel", [k.Matern12(1.0), k.Matern32(1.0), k.Matern52(1.0)])
def test_gradient_is_finite_at_a_noiseless_training_point(kernel):
    found = GP(kernel, noise=Fixed(0)).condition([0, 1, 2], [1, 3, 2]).gradient([1.0, 1 + 1e-8])
    assert np.isfinite(found.mean).all() and np.isfinite(found.latent_std).all()


def test_gradient_does_not_depend_on_the_origin():
    def slopes(origin):
        gp = GP(k.SE(5.0), noise=0.1, mean=fastgp.means.Linear(0.3, -0.3 * origin))
        return gp.condition(origin + np.arange(20), np.sin(np.arange(20))).gradient([origin + 3.5, origin + 90])

    assert_close(slopes(1.7e12).mean, slopes(0).mean, 1e-3)
    assert_close(slopes(1.7e12).latent_std, slopes(0).latent_std)


def test_update_equals_conditioning_on_everything(case, post, new, rng):
    X, Y = problems.inputs(rng, 8), rng.normal(size=(8, *case.Y.shape[1:]))
    Y.flat[4] = np.nan
    y_var = rng.uniform(0, 0.2, Y.shape) * (np.arange(8) >= 3).reshape(-1, *[1] * (Y.ndim - 1))
    updated = post.update(X[:1], Y[:1]).update(X[1:3], Y[1:3]).update(X[3:], Y[3:], y_var[3:])
    known = np.concatenate([np.zeros_like(case.Y) if case.y_var is None else case.y_var, y_var])
    whole = case.gp.replace(solver="dense").condition(np.vstack([case.X, X]), np.concatenate([case.Y, Y]), known)
    assert isinstance(updated.factorisation, Updated) and updated.factorisation.base is post.factorisation
    assert_close(updated.log_likelihood, whole.log_likelihood)
    for tool in (lambda p: p.predict(new), lambda p: p.loo(), lambda p: p.impute()):
        for name in ("mean", "std", "output_covariance"):
            assert_close(getattr(tool(updated), name), getattr(tool(whole), name))
    assert_close(updated.covariance(new), whole.covariance(new))
    assert_close(updated.gradient(new).latent_std, whole.gradient(new).latent_std)
    assert_close(copy.deepcopy(updated).mean(new), whole.mean(new))


def test_an_updated_grid_is_saved_as_one(new):
    case = on_grid("grid")
    updated = case.gp.condition(*case.data).update(new, np.ones((6, 2)))
    updated.save(file := io.BytesIO())
    assert_close(fastgp.load(file).predict(new + 1).std, updated.predict(new + 1).std)


@pytest.mark.parametrize("noise", [0.01, 1e-10])
def test_many_updates_stay_accurate(noise, rng):
    X = rng.random((200, 2))
    y, gp = np.sin(3 * X.sum(axis=1)), GP(k.SE(0.5), noise=noise)
    post = gp.condition(X[:5], y[:5])
    for row in range(5, 200):
        post = post.update(X[[row]], y[[row]])
    assert post.conditioned.appended <= 40
    assert_close(post.mean(X * 0.9), gp.condition(X, y).mean(X * 0.9), 1e-6)


def test_update_with_a_repeat_a_blank_or_a_contradiction():
    post = GP(k.SE(1.0), noise=Fixed(0)).condition([0.0, 1.0], [1.0, 2.0])
    assert_close(post.update([1.0], [2.0]).mean([0.5]), post.mean([0.5]), 1e-6)
    assert_close(post.update([5.0], [np.nan]).mean([4.0]), post.mean([4.0]))
    with pytest.raises(ValueError, match="rows 1 and 2 of X are equal"):
        post.update([1.0], [3.0])


def test_new_categories_stay_apart():
    post = GP(k.Categorical(0.1), noise=0.01).condition({"c": ["a"]}, [1.0])
    with pytest.warns(UserWarning, match="seen in training"):
        assert_close(post.covariance({"c": ["p", "q"]}, {"c": ["q", "p"]}), [[0, 1], [1, 0]])
        assert_close(post.update({"c": ["p"]}, [2.02]).mean({"c": ["q", "p"]}), [0, 2])


def test_log_predictive_density(new, rng):
    case = problems.multi_output("full noise", "auto")
    post, Y = case.gp.condition(*case.data), with_gaps(rng, rng.normal(size=(6, 3)), 0.2)
    prediction, by_row = post.predict(new), post.log_predictive_density(new, Y, by="row")
    assert_close(post.log_predictive_density(new, Y), stats.norm.logpdf(Y, prediction.mean, prediction.std))
    assert np.isnan(by_row[3])
    for row in (0, 1, 2, 4, 5):
        both = naive.log_likelihood(case.gp, np.vstack([case.X, new[row]]), np.vstack([case.Y, Y[row]]))
        assert_close(by_row[row], both - post.log_likelihood)
