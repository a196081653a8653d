"""Kinds of input that have broken other GP libraries."""

import copy
import tracemalloc

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import GP, Fixed, naive
from fastgp import kernels as k

SOLVERS = ["auto", "vecchia", "inducing"]


def r_squared(found, truth):
    return 1 - np.mean((found - truth) ** 2) / np.var(truth)


def assert_finite(prediction):
    assert all(np.isfinite(values).all() for values in (prediction.mean, prediction.std, prediction.latent_std))


@pytest.fixture(params=SOLVERS)
def fit(request):
    return lambda *data, **options: fastgp.fit(*data, solver=request.param, **options)


def test_columns_in_very_different_units(fit, rng):
    U, units = rng.uniform(0, 6, (170, 2)), np.array([5000, 0.001])
    y = np.sin(U[:150]).sum(axis=1) + 0.1 * rng.normal(size=150)
    plain, scaled = fit(U[:150], y), fit(U[:150] * units, y)
    assert_close(scaled.mean(U[150:] * units), plain.mean(U[150:]), 1e-4)
    np.testing.assert_allclose(scaled.gp.kernel.lengthscale, plain.gp.kernel.lengthscale * units, rtol=1e-3)


def test_a_wide_range_and_a_large_mean(fit):
    x = np.linspace(0, 1000, 30)
    between = (x[1:] + x[:-1]) / 2
    assert r_squared(fit(x, 500 + 50 * np.sin(x / 100)).mean(between), 500 + 50 * np.sin(between / 100)) > 0.99


def test_two_columns_of_a_hundred(rng):
    X = rng.random((500, 100))
    y = np.sin(6 * X[:, 17]) + 4 * (X[:, 60] - 0.5) ** 2 + 0.05 * rng.normal(size=500)
    posterior = fastgp.fit(X[:300], y[:300])
    assert r_squared(posterior.mean(X[300:]), y[300:]) > 0.9
    assert set(np.argsort(posterior.relevance())[-2:]) == {17, 60}


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 1e9), (1e-6, 0.0), (np.array([1, 1e3]), 0.0)], ids=str)
def test_results_follow_the_outputs_units(fit, rng, scale, shift):
    X, new = rng.uniform(0, 5, (60, 1)), rng.uniform(0, 5, (5, 1))
    Y = np.sin(X) * [1, -1] + 0.1 * rng.normal(size=(60, 2))
    Y = Y if np.ndim(scale) else Y[:, 0]
    plain, scaled = fit(X, Y), fit(X, Y * scale + shift)
    assert_close((scaled.mean(new) - shift) / scale, plain.mean(new), 1e-4)
    assert_close(scaled.predict(new).std / scale, plain.predict(new).std, 1e-4)
    assert_close(scaled.gradient(new).mean[..., 0] / scale, plain.gradient(new).mean[..., 0], 1e-3)


@pytest.mark.parametrize("offset", [[1.7e12], [5e5, 5e6]], ids=str)
def test_the_origin_of_the_inputs_does_not_matter(fit, rng, offset):
    X = np.arange(100.0)[:, None] if len(offset) == 1 else 10.0 * np.indices((10, 10)).reshape(2, -1).T
    y = np.sin(X.sum(axis=1) / 15) + 0.1 * rng.normal(size=100)
    plain, moved = fit(X, y), fit(X + offset, y)
    assert moved.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    assert_close(moved.mean(X + offset + 0.5), plain.mean(X + 0.5), 1e-5)


@pytest.mark.parametrize("shape", [(9,), (9, 1), (9, 3)])
def test_std_has_the_shape_of_the_mean(fit, rng, shape):
    posterior = fit(rng.random((9, 2)), rng.random(shape))
    for rows in (0, 1, 3, 4):
        found = posterior.predict(rng.random((rows, 2)))
        assert found.mean.shape == found.std.shape == found.latent_std.shape == (rows, *shape[1:])


@pytest.mark.parametrize(("n", "value"), [(1, 3.5), (20, 3.5), (20, 0.0), (20, 1e9 + 0.1)])
def test_a_constant_is_predicted(fit, rng, n, value):
    posterior = fit(rng.random((n, 2)), np.full(n, value))
    assert_finite(found := posterior.predict(rng.random((4, 2))))
    assert_close(found.mean, np.full(4, value))
    assert "Gaussian process" in str(posterior)


def test_one_row_of_several_outputs(fit):
    assert_close(fit([[0.5, 2.0]], [[1.0, -3.0, 0.0]]).mean([[9.0, 9.0]]), [[1.0, -3.0, 0.0]])


def test_a_constant_output_or_column_harms_nothing(fit, rng):
    X, new = rng.uniform(0, 5, (50, 1)), rng.uniform(0, 5, (9, 1))
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=50)
    expected = fit(X, y).mean(new)
    assert_close(fit(np.insert(X, 0, 7, axis=1), y).mean(np.insert(new, 0, 7, axis=1)), expected, 1e-3)
    assert_close(fit(X, np.column_stack([y, np.full(50, 2.5)])).mean(new), np.column_stack([expected, [2.5] * 9]), 0.03)


def test_two_points_give_a_sane_fit(fit):
    found = fit([0.0, 1.0], [1.0, 3.0]).predict([0.5, 10.0])
    assert found.mean[0] == pytest.approx(2, abs=0.2) and 0.3 < found.std[1] < 10


def test_hard_small_fits_end_with_finite_parameters():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.random((30, 2))
        plane, few = fastgp.fit(X, X @ [2, -1]), fastgp.fit(X[:5], rng.normal(size=5), restarts=10, seed=seed)
        assert all(np.isfinite(value).all() for p in (plane, few) for value in p.gp.parameters.values())
        assert_close(plane.mean([[0.5, 0.5]]), [0.5], 1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("noise", [1e-10, Fixed(0)], ids=["tiny", "none"])
def test_interpolation_without_noise(solver, noise):
    x, new = np.linspace(0, 1, 60), np.linspace(0, 1, 200)
    posterior = GP(k.SE(1.0), noise, solver=solver).condition(x, np.sin(x))
    assert_finite(found := posterior.predict(new))
    assert_close(found.mean, np.sin(new), 1e-4)
    assert (posterior.jitter > 0 and "jitter" in str(posterior)) or noise == 1e-10


@pytest.mark.parametrize("method", ["cholesky", "eigen"])
@pytest.mark.parametrize("noise", [0.0, [0.0, 0.01]], ids=str)
def test_several_outputs_without_noise(method, noise):
    x = np.linspace(0, 1, 60)
    gp = GP(k.ICM(k.SE(1.0), [[1, 0.5], [0.5, 1]]), Fixed(noise), solver=fastgp.solvers.Kronecker(method))
    posterior = gp.condition(x, np.column_stack([np.sin(x), np.cos(x)]))
    assert_finite(found := posterior.predict(x + 0.003))
    assert_close(found.mean[:, 0], np.sin(x + 0.003), 1e-4)
    assert posterior.jitter > 0


def test_a_fit_without_noise_interpolates():
    x = np.linspace(0, 1, 60)
    assert_close(fastgp.fit(x, np.sin(5 * x), noise=Fixed(0)).mean(x + 0.003), np.sin(5 * x + 0.015), 1e-3)


def test_equal_rows_that_disagree_without_noise(fit):
    with pytest.raises(ValueError, match="rows 1 and 3 of X are equal"):
        fit([0.0, 1.0, 2.0, 1.0], [0.0, 1.0, 2.0, 3.0], noise=Fixed(0))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", [k.Matern12, k.Matern32, k.Matern52])
def test_equal_and_nearly_equal_rows(solver, kind, rng):
    X = rng.random((10, 2))
    X, y, gp = np.vstack([X, X[:3], X[3:6] + 1e-8]), rng.normal(size=16), GP(kind([0.5, 1.0]), 0.1, solver=solver)
    value, gradient = gp.log_likelihood_and_gradient(X, y)
    slopes = gp.condition(X, y).gradient(X)
    assert all(np.isfinite(part).all() for part in (value, *gradient.values(), slopes.mean, slopes.latent_std))


def test_intervals_cover_fresh_data(fit, rng):
    X = rng.uniform(0, 10, 4200)
    y = np.sin(X) + 0.3 * rng.normal(size=4200)
    posterior = fit(X[:200], y[:200])
    found = posterior.predict(X[200:])
    low, high = found.interval(0.95)
    assert 0.92 < np.mean((low < y[200:]) & (y[200:] < high)) < 0.975
    assert_close(found.std**2 - found.latent_std**2, np.full(4000, posterior.gp.noise))


def test_known_noise_is_never_reused(fit, rng):
    X = rng.random(12)
    posterior = fit(X, np.sin(4 * X), y_var=rng.uniform(0.5, 1, 12))
    for count in (5, 12):
        found = posterior.predict(rng.random(count))
        assert_close(found.std**2 - found.latent_std**2, np.full(count, posterior.gp.noise))
    found = posterior.predict(X, y_var=np.full(12, 2.0))
    assert_close(found.std**2 - found.latent_std**2, np.full(12, posterior.gp.noise + 2))


def test_blank_halves_rows_and_gaps(rng):
    x = np.linspace(0, 10, 200)
    Y = np.column_stack([np.sin(x), np.sin(x) + np.cos(2 * x) / 3]) + 0.1 * rng.normal(size=(200, 2))
    Y[100:, 0] = Y[7] = Y[40:60] = np.nan
    posterior = fastgp.fit(x, Y)
    found, (mean, std, _) = posterior.predict(x + 0.01), naive.condition(posterior.gp, x, Y).predict(x + 0.01)
    assert_close(found.mean, mean, 1e-8)
    assert_close(found.std, std, 1e-8)


def test_a_million_predictions_take_the_result_and_a_bounded_block(rng):
    gp = GP(k.ICM(k.SE(0.3), 0.5 * np.eye(10) + 0.5), 0.1)
    posterior, new = gp.condition(rng.random((200, 2)), rng.normal(size=(200, 10))), rng.random((1_000_000, 2))
    tracemalloc.start()
    found = posterior.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * found.mean.nbytes + 120e6


def test_repeats_are_pooled_exactly(rng):
    sites = rng.uniform(0, 5, (100, 2))
    X = np.tile(sites, (500, 1))
    y = np.sin(X[:, 0]) + 0.5 * rng.normal(size=len(X))
    posterior = fastgp.fit(X, y, max_memory=50e6)
    assert posterior.exact and posterior.solver == "dense, pooled"
    assert posterior.gp.noise == pytest.approx(0.25, rel=0.03)
    pooled = posterior.gp.with_parameters({"noise": posterior.gp.noise / 500})
    assert_close(
        posterior.mean(sites), naive.condition(pooled, sites, y.reshape(500, 100).mean(axis=0)).mean(sites), 1e-7
    )


def test_every_kind_of_array_gives_the_same_result(fit, rng, tmp_path):
    X, Y = rng.integers(0, 50, (30, 2)).astype(float), rng.integers(0, 9, (30, 2)).astype(float)
    np.save(tmp_path / "X.npy", X)
    locked = X.copy()
    locked.flags.writeable = False
    expected = fit(X, Y).predict(X)
    kinds = [locked, np.load(tmp_path / "X.npy", mmap_mode="r"), np.repeat(X, 2, axis=1)[:, ::2], np.asfortranarray(X)]
    for same in [*kinds, X.astype(int), X.astype(np.float32), X.tolist()]:
        before = copy.deepcopy(np.array(same))
        found = fit(same, np.asfortranarray(Y).astype(np.float32)).predict(same)
        assert np.array_equal(found.mean, expected.mean) and np.array_equal(found.std, expected.std)
        assert np.array_equal(same, before)
    hidden = rng.random(Y.shape) < 0.2
    assert np.array_equal(fit(X, np.ma.array(Y, mask=hidden)).mean(X), fit(X, np.where(hidden, np.nan, Y)).mean(X))


def test_the_callers_arrays_can_change_after_a_fit(fit, rng):
    X, y = rng.random((20, 2)), rng.random(20)
    new, posterior = X.copy(), fit(X, y)
    expected = copy.deepcopy(posterior).mean(new)
    X[:], y[:] = 0, 0
    assert_close(posterior.mean(new), expected)
    assert_close(copy.deepcopy(posterior).mean(new), expected)


@pytest.mark.parametrize("noise", [0, 1e-4, 1e-3])
@pytest.mark.parametrize("on_grid", [False, True])
def test_gaps_in_nearly_noiseless_outputs(rng, noise, on_grid):
    def truth(X):
        return np.sin(3 * X[:, :1] + np.arange(2 if on_grid else 6)) + X[:, 1:]

    X, new = np.indices((20, 20)).reshape(2, -1).T / 19 if on_grid else rng.random((150, 2)), rng.random((30, 2))
    Y = truth(X) + noise * rng.normal(size=truth(X).shape)
    Y[rng.random(Y.shape) < 0.05] = np.nan
    posterior = fastgp.fit(X, Y, kernel=k.SE())
    assert "gaps" in posterior.solver
    assert_close(posterior.mean(new), truth(new), 2e-3)
    assert_close(posterior.sample(new)[0], truth(new), 3e-3)
    assert_close(posterior.gradient(new).mean[..., 1], np.ones_like(truth(new)), 0.05)


def test_more_columns_than_rows_keep_honest_intervals(rng):
    X = rng.random((600, 200))
    y = X[:, :5].sum(axis=1) + 0.3 * rng.normal(size=600)
    posterior = fastgp.fit(X[:100], y[:100])
    low, high = posterior.predict(X[100:]).interval(0.95)
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.85 and posterior.selected_inputs().tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]


def test_a_sentinel_in_one_input(rng):
    X = rng.random((200, 2))
    y = np.sin(8 * X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=200)
    X[0, 0] = 9999
    assert r_squared(fastgp.fit(X, y).mean(X[1:]), y[1:]) > 0.98


@pytest.mark.parametrize(
    "options",
    [
        {"mean": 0.0},
        {"noise": 0.01},
        {"noise": "full"},
        {"noise": fastgp.Parameter(bounds=(1e-4, 1))},
        {"solver": "vecchia"},
    ],
    ids=str,
)
def test_options_do_not_force_one_kernel_on_unrelated_outputs(rng, options):
    X = rng.random((200, 3))
    posterior = fastgp.fit(X[:100], np.sin(8 * X[:100]) + 0.05 * rng.normal(size=(100, 3)), **options)
    assert r_squared(posterior.mean(X[100:]), np.sin(8 * X[100:])) > 0.99


class TestFrames:
    @pytest.fixture
    def table(self, rng):
        frame = pytest.importorskip("pandas").DataFrame(rng.random((30, 2)), rng.permutation(30) + 100, ["a", "b"])
        return frame.assign(y=np.sin(5 * frame["a"]), kind=["p", "q"] * 15)

    def test_a_fitted_prior_refuses_reordered_columns(self, table):
        gp = fastgp.fit(table[["a", "b"]], table["y"]).gp
        with pytest.raises(ValueError, match="give them in that order"):
            gp.condition(table[["b", "a"]], table["y"])

    def test_reordered_rows_are_refused(self, table):
        with pytest.raises(ValueError, match="same index in different orders"):
            fastgp.fit(table[["a"]], table["y"].iloc[::-1])

    def test_results_about_the_training_rows_keep_their_index(self, table):
        posterior = fastgp.fit(table[["a"]], table["y"])
        assert posterior.loo().to_frame().index.equals(table.index)

    def test_long_form_keeps_a_table(self, table):
        X, Y, _ = fastgp.from_long(table[["a", "kind"]], np.arange(30) % 3, table["y"])
        assert fastgp.fit(X, Y).data.input_names == ("a", "kind")
