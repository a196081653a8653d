"""NaN in X: on every route, in every kind of column, and through every interface."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from routes import on_routes

import fastgp
from fastgp import GP, Fixed, naive
from fastgp import kernels as k

NAN = np.nan
NEW = np.array([[0.3, 0.5], [NAN, 0.5], [0.3, NAN], [NAN, NAN]])


def removed(rng, X, share=0.2):
    return np.where(rng.random(X.shape) < share, NAN, X)


def reloaded(post):
    post.save(file := io.BytesIO())
    return fastgp.load(file)


def assert_same(found, expected, tolerance=1e-7):
    assert_allclose(found.mean, expected.mean, tolerance, tolerance)
    assert_allclose(found.latent_std, expected.latent_std, tolerance, tolerance)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def coverage(pred, y, rows=slice(None)):
    low, high = pred.interval()
    return np.mean(((low <= y) & (y <= high))[rows])


def correlated(rng, n):
    X = rng.normal(size=(n, 3))
    X[:, 1] = 0.9 * X[:, 0] + 0.44 * X[:, 1]
    return X, X[:, 0] + X[:, 1] + np.sin(2 * X[:, 2]) + 0.1 * rng.normal(size=n)


@on_routes(lambda route: route.name != "replicates")  # whose solver cannot be saved
@pytest.mark.parametrize("share", [0.0, 0.12])
def test_every_route_fits_predicts_updates_and_saves(route, share, rng):
    X, Y = route.data(rng, 64)
    if route.layout == "grid":  # a whole line of it, so that it stays a grid
        X[(X[:, 0] == X[-1, 0]) & (share > 0), 0] = NAN
    else:
        X = removed(rng, X, share)
    post = route.fit(X, Y)
    pred = post.predict(NEW)
    assert route.solver in post.solver
    assert_array_equal(post.data.X, X)
    assert np.isfinite(pred.std).all() and np.isfinite(pred.output_covariance).all()
    assert np.sum(pred.latent_std[1] ** 2) > np.sum(pred.latent_std[0] ** 2)
    assert_allclose(post.mean(NEW), pred.mean, 1e-5, 1e-7)
    assert_allclose(post.predict(NEW[1:2]).mean, pred.mean[1:2], 1e-5, 1e-7)
    assert post.relevance().shape == (2,) and "missing inputs" in str(post) or share == 0
    assert np.isfinite(post.impute().mean).all() and np.isfinite(post.sample(NEW, 2)).all()
    assert np.isfinite(post.log_predictive_density(NEW, Y[4:8])[~np.isnan(Y[4:8])]).all()
    tolerance = 1e-7 if post.exact else 0.05
    for twin in (reloaded(post), pickle.loads(pickle.dumps(post))):
        assert_same(twin.predict(NEW), pred, tolerance)
    assert_allclose((known := post.gp.condition(X, Y)).mean(NEW), pred.mean, tolerance, tolerance)
    if route.layout != "grid":
        updated = post.update(NEW, Y[:4]).update(NEW[::-1] / 2, Y[4:8])
        assert_same(reloaded(updated).predict(NEW), updated.predict(NEW), tolerance)
        assert_same(
            updated.gp.condition(updated.data.X, np.concatenate([Y, Y[:8]])).predict(NEW),
            known.update(NEW, Y[:4]).update(NEW[::-1] / 2, Y[4:8]).predict(NEW),
            tolerance,
        )


@on_routes(lambda route: route.name != "autoregressive" and route.layout != "grid")
def test_covariances_samples_gradients_and_loo_agree_with_predictions(route, rng):
    X, Y = route.data(rng, 64)
    X[:, 1] = (X[:, 0] + X[:, 1]) / 2  # so that one input moves what the other might be
    post = route.fit(removed(rng, X, 0.12), Y)
    std, draws = post.predict(NEW).latent_std, post.sample(NEW, 4000)
    assert_allclose(np.sqrt(post.covariance(NEW).diagonal()), std.T.ravel(), 0.02)
    assert_allclose(draws.std(axis=0), std, 0.1)
    assert_allclose((draws.mean(axis=0) - post.latent_mean(NEW)) / std, 0, atol=0.1)
    assert post.covariance(NEW, NEW[:2]).shape == (std.size, std.size // 2)
    assert_array_equal(
        np.isnan(post.loo().std).reshape(len(Y), -1).any(axis=1), np.isnan(Y).reshape(len(Y), -1).any(axis=1)
    )
    slopes, mean = post.gradient(NEW), post.mean if post.gp.warp else post.latent_mean
    for column, step in enumerate(1e-6 * np.eye(2)):
        assert_allclose(slopes.mean[..., column], (mean(NEW + step) - mean(NEW - step)) / 2e-6, 2e-3, 2e-3)
        change = post.predict(NEW + step).latent_std - post.predict(NEW - step).latent_std
        assert_allclose(slopes.latent_std[..., column], change / 2e-6, 2e-2, 2e-3)


@on_routes(lambda route: route.m > 1 and route.layout != "grid" and route.name != "student matrix")
@pytest.mark.parametrize("share", [0.0, 0.12])
def test_given_outputs_stay_as_given_and_the_others_allow_for_the_gap(route, share, rng):
    X, Y = route.data(rng, 64)
    post, given = route.fit(removed(rng, X, share), Y), np.full((4, route.m), NAN)
    assert_allclose(post.predict(NEW, given=given).std, post.predict(NEW).std, 0.05)
    given[:, 0] = Y[0, 0]
    pred = post.predict(NEW, given=given)
    assert_allclose(pred.mean[:, 0], given[:, 0])
    assert not pred.std[:, 0].any() and pred.std[:, 1].all()


def test_the_posterior_is_the_textbook_one_of_the_filled_rows(rng):
    X, y = correlated(rng, 80)
    X, new = removed(rng, X), rng.normal(size=(5, 3))
    post = fastgp.fit(X, y + np.isnan(X[:, 2]), kernel=k.SE())
    data = post.gp.filled(post.data)
    values = data.Y[:, 0] - data.per_value["offset"][:, 0]
    assert post.log_likelihood == pytest.approx(naive.log_likelihood(post.gp, data.X, values, data.y_var[:, 0]))
    assert_allclose(post.mean(new), naive.condition(post.gp, data.X, values, data.y_var[:, 0]).predict(new)[0])
    value, gradient = post.gp.log_likelihood_and_gradient(X, post.data.Y)
    moved = post.gp.with_parameters({"noise": post.gp.noise + 1e-8}).log_likelihood(X, post.data.Y)
    assert value == pytest.approx(post.log_likelihood)
    assert gradient["noise"] == pytest.approx((moved - value) / 1e-8, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"kernel": k.SE()}, {"solver": "vecchia"}, {"solver": "inducing"}], ids=str)
def test_it_beats_filling_and_dropping_and_its_intervals_hold(options, rng):
    X, y = correlated(rng, 1300)
    X = removed(rng, X)
    (X, new), (y, truth) = np.split(X, [300]), np.split(y, [300])
    whole, lacking = ~np.isnan(X).any(axis=1), np.isnan(new).any(axis=1)
    pred = fastgp.fit(X, y, **options).predict(new)
    for rows in (whole, slice(None)):
        plain = fastgp.fit(np.nan_to_num(X[rows]), y[rows], effort="quick", **options).mean(np.nan_to_num(new))
        assert rmse(pred.mean - truth) < 0.9 * rmse(plain - truth)
    assert 0.92 < coverage(pred, truth, lacking) < 0.99 and 0.9 < coverage(pred, truth, ~lacking) < 0.99
    assert rmse((pred.mean - truth)[~lacking]) < 0.14  # incomplete rows do not blur the function


def test_many_values_of_several_outputs_keep_their_whole_rows_sharp(rng):
    X, _ = correlated(rng, 650)
    Y = np.outer(X[:, 0] + np.sin(2 * X[:, 2]), rng.normal(size=6)) + 0.1 * rng.normal(size=(650, 6))
    pred = fastgp.fit(removed(rng, X[:350], 0.15), Y[:350]).predict(X[350:])
    assert rmse(pred.mean - Y[350:]) < 0.115 and 0.92 < coverage(pred, Y[350:]) < 0.975


def test_a_column_that_was_complete_in_training_is_averaged_over(rng):
    X = rng.uniform(-1, 1, (200, 2))
    post = fastgp.fit(X, X[:, 0] + 3 * X[:, 1] ** 2 + 0.01 * rng.normal(size=200))
    pred = post.predict([[0.5, NAN]])
    assert post.gp.filler is None
    assert_allclose([pred.mean[0], pred.std[0]], [1.5, np.sqrt(0.8)], 0.15)


def test_conditioning_without_noise_does_not_interpolate_filled_rows(rng):
    x = np.r_[np.linspace(0, 6, 30), NAN, NAN]
    y = np.r_[np.sin(x[:30]), 0.9, -0.9]
    post = GP(k.SE(1.0), noise=Fixed(1e-8)).condition(x, y)
    assert_allclose(post.mean([2.9, 3.0, 3.1]), np.sin([2.9, 3.0, 3.1]), atol=1e-3)


OBSERVERS = {
    "gaussian": lambda f, rng: f + 0.2 * rng.normal(size=len(f)),
    "student_t": lambda f, rng: f + 0.2 * rng.normal(size=len(f)),
    "poisson": lambda f, rng: rng.poisson(np.exp(f)),
    "bernoulli": lambda f, rng: f + 0.5 * rng.normal(size=len(f)) > 1,
    "categorical": lambda f, rng: np.digitize(f + 0.5 * rng.normal(size=len(f)), [0, 1.5]),
}


@pytest.mark.parametrize("kernel", [None, k.Matern52([1.0, 1.0])], ids=["default", "named"])
@pytest.mark.parametrize(
    ("likelihood", "solver"),
    [
        *((likelihood, "auto") for likelihood in OBSERVERS),
        *(("gaussian", solver) for solver in ("vecchia", "inducing")),
        *(("bernoulli", solver) for solver in ("laplace", "ep", "variational")),
        ("categorical", "laplace"),
    ],
)
def test_absence_may_be_informative(likelihood, solver, kernel, rng):
    X = rng.normal(size=(300, 2))
    X[:90, 1] = NAN
    y = OBSERVERS[likelihood](np.sin(X[:, 0]) + 2 * np.isnan(X[:, 1]), rng)
    post = fastgp.fit(X, y, likelihood=likelihood, kernel=kernel, solver=solver)
    present, absent = post.mean([[0.0, 0.0], [0.0, NAN]]).reshape(2, -1)[:, -1]
    expected = {"poisson": (1, np.exp(2)), "bernoulli": (0.02, 0.98), "categorical": (0, 0.84)}.get(likelihood, (0, 2))
    assert_allclose([present, absent], expected, 0.15, 0.15)
    assert "x1 (90 rows, informative)" in str(post) and post.selected_inputs().tolist() == [0, 1]
    assert np.mean(post.loo().log_density(y)) > np.mean(post.log_predictive_density(X, y)) - 0.15


SHARP = {
    "poisson": lambda f, rng: {"Y": rng.poisson(100 * np.exp(f / 2)), "likelihood": "poisson"},
    "overdispersed": lambda f, rng: {"Y": rng.poisson(100 * np.exp(f / 2)), "likelihood": "negative_binomial"},
    "binomial": lambda f, rng: {"Y": rng.binomial(200, 1 / (1 + np.exp(-f))), "likelihood": "binomial", "trials": 200},
    "ordinal": lambda f, rng: {"Y": np.digitize(f, [-2, -1, 0, 1, 2]), "likelihood": "ordinal"},
    "censored": lambda f, rng: {"Y": np.minimum(f, 2), "censored": (f > 2).astype(int)},
}


@pytest.mark.parametrize("solver", ["laplace", "ep", "variational"])
@pytest.mark.parametrize("kind", SHARP)
def test_incomplete_rows_do_not_blur_the_function_under_a_likelihood(kind, solver, rng):
    X, f = correlated(rng, 100)
    lacking, options = removed(rng, X, 0.1), SHARP[kind](f, rng)
    post = fastgp.fit(lacking, **options, kernel=k.SE(), solver=solver)
    assert np.corrcoef(post.latent_mean(X), f)[0, 1] > (0.96 if kind == "ordinal" else 0.98)
    options.pop("likelihood", None)
    gradient = post.gp.log_likelihood_and_gradient(lacking, **options)[1]
    for path, value in post.gp.parameters.items():
        if np.ndim(value) == 0 and path != "mean":
            ends = [post.gp.with_parameters({path: value * np.exp(step)}) for step in (0.01, -0.01)]
            above, below = (gp.log_likelihood(lacking, **options) for gp in ends)
            assert value * gradient[path] == pytest.approx((above - below) / 0.02, abs=0.03)


def test_a_left_out_value_does_not_inform_its_own_prediction(rng):
    X, y = correlated(rng, 60)
    X = removed(rng, X)
    post, row = fastgp.fit(X, y), np.isnan(X).any(axis=1).argmax()
    changed = post.gp.condition(X, y + 5 * (np.arange(60) == row))
    assert changed.loo().mean[row] == pytest.approx(post.loo().mean[row])
    assert_array_equal(fastgp.fit(X, y[::-1]).gp.filler.filled(X), post.gp.filler.filled(X))


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_units_do_not_matter(scale, rng):
    X, y = correlated(rng, 80)
    X = removed(rng, X)
    assert_same(fastgp.fit(X * scale, y).predict(X * scale), fastgp.fit(X, y).predict(X), 1e-3)


def garden(rng, n=200):
    pd = pytest.importorskip("pandas")
    day, soil, water = rng.integers(300, size=n), rng.choice(["clay", "loam", "sand"], n), rng.uniform(0, 3, n)
    X = pd.DataFrame({"sown": pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"), "soil": soil, "water": water})
    return X, day / 150 + 2.0 * (soil == "loam") + np.sin(water) + 0.05 * rng.normal(size=n)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("share", [0.0, 0.01, 0.15])
def test_dates_and_categories(library, share, rng):
    module = pytest.importorskip(library)
    convert = {"pandas": lambda X: X, "polars": getattr(module, "from_pandas", None)}.get(library) or module.table
    (X, y), (new, truth) = garden(rng), garden(rng, 300)
    post = fastgp.fit(convert(X.mask(rng.random(X.shape) < share)), y)
    assert post.data.input_names == ("sown", "soil", "water") and len(post.data.columns[1].categories) == 3
    for name, spread in (("sown", 0.58), ("soil", 0.94), ("water", 0.3)):
        pred = post.predict(convert(new.assign(**{name: new[name].mask(np.full(300, True))})))
        assert rmse(pred.mean - truth) < 1.3 * spread
        assert coverage(pred, truth) > 0.9 and np.mean(pred.std) < 1.5 * spread
    assert post.predict({"sown": [None], "soil": [None], "water": [None]}).std[0] > 0.8


def test_a_missing_category_is_one_of_its_own(rng):
    X = np.column_stack([rng.uniform(-1, 1, 200), rng.choice([0, 1, NAN], 200)])
    y = X[:, 0] * np.where(np.isnan(X[:, 1]), -1, 1) + 0.05 * rng.normal(size=200)
    post = fastgp.fit(X, y, kernel=k.SE(columns=0) * k.Categorical(columns=1))
    assert_allclose(post.mean([[0.5, 0], [0.5, 1], [0.5, NAN]]), [0.5, 0.5, -0.5], atol=0.1)


def test_refusals(rng):
    X, y = correlated(rng, 20)
    with pytest.raises(ValueError, match="no value in column 'b'.*leave it out"):
        fastgp.fit({"a": X[:, 0], "b": [None] * 20}, y)
    with pytest.raises(ValueError, match="X has inf in column 1, first at row 0"):
        fastgp.fit(X, y).predict([[NAN, np.inf, 0]])
    with pytest.raises(ValueError, match="cannot go with a warp"):
        fastgp.fit(removed(rng, X), np.exp(y), np.ones(20), warp="log")


@pytest.mark.parametrize(
    "X", [[[1.0], [NAN]], [[NAN, 1], [2, NAN], [NAN, NAN]], [[1, NAN], [1, 2], [1, 2], [NAN, 2]]], ids=len
)
def test_hardly_any_inputs(X):
    pred = fastgp.fit(X, np.arange(len(X))).predict(X)
    assert np.all((pred.mean > -1) & (pred.mean < len(X)) & (pred.std > 0) & (pred.std < 10))


def test_per_value_data_beside_missing_inputs(rng):
    X, y = correlated(rng, 60)
    X, offset, weights = removed(rng, X), rng.normal(size=60), 1 + np.arange(60) % 2
    plain = fastgp.fit(X.repeat(weights, axis=0), y.repeat(weights), effort="quick").predict(X, offset=offset)
    weighted = fastgp.fit(X, y + offset, offset=offset, weights=weights, effort="quick")
    assert_same(weighted.predict(X, offset=offset), plain, 1e-3)
    limited = fastgp.fit(X, np.minimum(y, 1), censored=(y > 1).astype(int)).predict(X)
    assert np.corrcoef(limited.latent_mean, y)[0, 1] > 0.85


def test_an_average_of_models_learns_of_its_first_gap(rng):
    X, y = correlated(rng, 60)
    members = [(0.7, fastgp.fit(X, y + 9)), (0.3, fastgp.fit(X, y + 9, warp="log"))]
    post, new = fastgp.Posterior.averaging(members), removed(rng, X[:9], 0.4)
    assert_allclose(post.mean(new), sum(weight * member.mean(new) for weight, member in members))
    updated = post.update(new, y[:9] + 9)
    assert_same(reloaded(updated).predict(new), updated.predict(new))


def test_records_that_lack_an_input_share_no_row():
    assert fastgp.from_long([1, 1, NAN, NAN], ["a", "b", "a", "b"], [1, 2, 3, 4]).Y.shape == (3, 2)


def test_a_wide_table_takes_no_memory_for_pairs_of_columns(rng):
    X = rng.normal(size=(30, 4000))
    tracemalloc.start()
    post = GP(k.SE(60.0), noise=0.1).condition(removed(rng, X, 0.1), X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(post.mean(post.data.X)).all() and peak < 8 * 4000**2


def test_scikit_learn_and_batches(rng):
    pytest.importorskip("sklearn")
    from fastgp.sklearn import GPClassifier, GPRegressor

    X, y = correlated(rng, 60)
    X = removed(rng, X)
    expected = fastgp.fit(X, y).mean(X)
    assert GPRegressor().__sklearn_tags__().input_tags.allow_nan
    assert_allclose(GPRegressor().fit(X.tolist(), y).predict(X.tolist()), expected)
    assert GPClassifier().fit(X, y > 0).score(X, y > 0) > 0.8
    assert_allclose(fastgp.fit_many([(X, y)] * 2, n_jobs=1)[1].mean(X), expected)
    mixed = np.array([[None, 1.0], ["a", 2.0], ["b", None], ["a", 4.0]], dtype=object)
    assert np.isfinite(GPRegressor().fit(mixed, y[:4]).predict(mixed)).all()


def test_plots_show_the_rows_that_they_can(rng):
    pytest.importorskip("matplotlib").use("Agg")
    from matplotlib import pyplot

    from fastgp import plot

    X, y = garden(rng, 60)
    post = fastgp.fit(X := X.mask(rng.random(X.shape) < 0.2), y)
    for name in X:
        plot.fit(post, name)
        dots = pyplot.gcf().axes[0].collections[0].get_offsets()
        assert len(dots) == X[name].count() and np.isfinite(dots).all()
    for draw in (plot.surface, plot.relevance, plot.loo):
        draw(post)
    pyplot.close("all")
