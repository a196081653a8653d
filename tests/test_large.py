import pickle

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import GP, Fixed
from fastgp import kernels as k
from fastgp.solvers import Vecchia, choice


@pytest.fixture(autouse=True)
def early_switch(monkeypatch):
    """Small data takes the path of large data."""
    for name in "EXACT_FIT", "EXACT_POSTERIOR":
        monkeypatch.setattr(choice, name, 3e8)


def walk(rng, n, length):
    """A Matérn 1/2 path of unit variance, at unit spacing."""
    from scipy.signal import lfilter

    decay = np.exp(-1 / length)
    return lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=n))


def rmse(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2))


def test_a_rough_function_gets_neighbors_and_its_parameters_back(rng):
    X = np.column_stack([np.arange(6000.0), rng.random(6000)])
    post = fastgp.fit(X, walk(rng, 6000, 20) + 0.2 * rng.normal(size=6000))
    assert (post.solver, post.exact, post.converged) == ("vecchia", False, True)
    assert type(post.gp.kernel) is k.Matern12 and post.gp.solver == "auto"
    assert post.gp.kernel.lengthscale[0] == pytest.approx(20, rel=0.3)
    assert post.gp.noise == pytest.approx(0.04, rel=0.2)
    assert list(post.selected_inputs()) == [0] and "vecchia (approximate" in str(post)
    left_out = post.loo()
    assert np.mean(np.abs(left_out.mean - post.data.Y[:, 0]) < 1.96 * left_out.std) == pytest.approx(0.95, abs=0.01)


def test_a_smooth_noisy_function_gets_inducing_points(rng):
    X = rng.random(5000)
    post = fastgp.fit(X, np.sin(6 * X) + 0.5 * rng.normal(size=5000))
    assert post.solver == "inducing" and rmse(post.mean(X), np.sin(6 * X)) < 0.03
    assert np.array_equal(pickle.loads(pickle.dumps(post)).mean(X), post.mean(X))


def test_a_smooth_function_of_many_inputs_is_not_left_to_small_sets(rng):
    X, slopes = rng.random((3200, 24)), rng.normal(size=24) / 5
    post = fastgp.fit(X[200:], np.sin(X[200:] @ slopes) + 0.03 * rng.normal(size=3000), kernel=k.SE(ard=False))
    assert rmse(post.mean(X[:200]), np.sin(X[:200] @ slopes)) < 0.02


def test_units_and_origins_do_not_matter(rng):
    X, new, scale, origin = rng.random((1500, 2)), rng.random((40, 2)), np.array([1e4, 1e-3]), np.array([5e8, 0])
    y = np.abs(np.sin(9 * X[:, 0])) * X[:, 1] + 0.02 * rng.normal(size=1500)
    moved = fastgp.fit(X * scale + origin, 1e6 * y + 1e9).mean(new * scale + origin)
    assert_close((moved - 1e9) / 1e6, fastgp.fit(X, y).mean(new), 1e-5)


def test_replicates_are_merged_and_fixed_parameters_stay(rng):
    X = np.repeat(np.arange(1200.0), 3)
    y = np.repeat(walk(rng, 1200, 10), 3) + 0.3 * rng.normal(size=3600)
    post = GP(k.Matern12(variance=Fixed(1.0)), solver=Vecchia(10)).fit(X, y, restarts=1)
    assert post.solver == "vecchia, with replicates" and post.gp.kernel.variance == 1
    assert post.gp.noise == pytest.approx(0.09, rel=0.1)


def test_correlated_outputs_fill_each_other_in(rng):
    X = np.arange(1500.0)
    F = np.column_stack([walk(rng, 1500, 4), walk(rng, 1500, 4)]) @ [[1, 1, -1], [0, 0.2, 0.2]]
    hidden = rng.random(F.shape) < 0.3
    Y = np.where(hidden, np.nan, F + 0.05 * rng.normal(size=F.shape))
    post = fastgp.fit(X, Y, kernel=k.Matern12(), solver="vecchia")
    alone = np.column_stack([fastgp.fit(X, y, kernel=k.Matern12(), solver="vecchia").impute().mean for y in Y.T])
    assert rmse(post.impute().mean[hidden], F[hidden]) < 0.6 * rmse(alone[hidden], F[hidden])
    given = np.array([[np.nan, 3.0, -3.0]])
    assert post.predict([2000.0], given=given).mean[0, 0] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("has_two_scales", [True, False])
def test_a_second_term_is_added_only_where_the_data_has_one(has_two_scales, rng):
    X = np.arange(2700.0)
    Y = np.column_stack([walk(rng, len(X), 4), walk(rng, len(X), 4)]) @ [[1, -0.8], [0, 0.6]]
    Y += 3 * has_two_scales * np.sin(X / 25)[:, None] + 0.05 * rng.normal(size=Y.shape)
    Y[rng.random(Y.shape) < 0.1] = np.nan
    assert isinstance(fastgp.fit(X, Y).gp.kernel, k.Sum) == has_two_scales


class Cauchy(k.Custom):
    width: float = k.Custom.positive(0.5)

    def matrix(self, X, Z):
        return 1 / (1 + fastgp.sqdist(X, Z, self.width))


def test_a_kernel_written_in_python_takes_inducing_points(rng):
    X = rng.random(1000)
    y = np.sin(6 * X) + 0.1 * rng.normal(size=1000)
    post = GP(Cauchy()).fit(X, y)
    assert post.solver == "inducing" and rmse(post.mean(X), np.sin(6 * X)) < 0.02
    with pytest.raises(ValueError, match="Cauchy"):
        GP(Cauchy(), solver="vecchia").fit(X, y)


@pytest.mark.parametrize("solver", ["vecchia", "inducing"])
@pytest.mark.parametrize(
    ("X", "y"), [([[1.0]], [2.0]), (np.arange(50.0), np.full(50, 2.0)), (np.ones(9), np.full(9, 2.0))]
)
def test_degenerate_data_is_predicted(X, y, solver):
    prediction = fastgp.fit(X, y, solver=solver).predict([0.5])
    assert prediction.mean == pytest.approx(2) and np.isfinite(prediction.std).all()
