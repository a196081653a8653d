"""Noise that varies, heavy tails, wild values and duplicated rows."""

import io
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import kernels as k
from fastgp import naive, solvers

GRID = np.linspace(0.05, 0.95, 19)


def real(name):
    path = Path(os.environ.get("FASTGP_DATA", "no such folder"), f"{name}.csv")
    if not path.exists():
        pytest.skip(f"FASTGP_DATA has no {name}.csv")
    return pytest.importorskip("pandas").read_csv(path)


def uneven(rng, n, x=None):
    x = rng.uniform(size=n) if x is None else x
    return x, np.sin(6 * x) + 0.03 * 20**x * rng.normal(size=len(x))


def even(rng, n, d=2, noise=0.1):
    X = rng.uniform(size=(n, d))
    return X, np.sin(6 * X[:, 0]) + X[:, -1] + noise * rng.normal(size=n)


def noise_std(post, X):
    found = post.predict(X)
    return np.sqrt(found.std**2 - found.latent_std**2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": "varying", "kernel": k.Matern52()},
        {"noise": "varying", "solver": solvers.Vecchia(20)},
        {"noise": "varying", "solver": solvers.Inducing(30)},
    ],
    ids=["default", "named", "vecchia", "inducing"],
)
def test_varying_noise_is_learned(options, rng):
    post = fastgp.fit(*uneven(rng, 400), **options)
    assert np.abs(np.log(noise_std(post, GRID) / (0.03 * 20**GRID))).max() < 0.45
    x, y = uneven(rng, 4000)
    for half in (x < 0.5, x > 0.5):
        assert 0.91 < post.predict(x[half]).scores(y[half])["coverage_95"] < 0.98
    assert "varies with" in str(post) and post.checks() == []


@pytest.mark.parametrize("kind", ["y_var", "weights", "offset", "missing inputs", "warp"])
def test_varying_noise_beside_other_options(kind, rng):
    x, y = uneven(rng, 200)
    X, weights = np.column_stack([x, rng.uniform(size=200)]), rng.uniform(0.5, 1.5, 200)
    X[::9, 1] = np.nan if kind == "missing inputs" else 0.5
    options = {"y_var": np.full(200, 1e-4), "weights": weights, "offset": x, "warp": "log"}
    post = fastgp.fit(X, y + 9, noise="varying", **({kind: options[kind]} if kind in options else {}))
    new = np.array([[0.1, 0.5], [0.9, np.nan]])
    quiet, loud = post.predict(new).std
    assert 0.02 < quiet < 0.09 and 0.25 < loud < 0.8
    post.save(file := io.BytesIO())
    assert_close(fastgp.load(file).predict(new).std, [quiet, loud], 1e-6)
    assert post.held_out_scores[0]["coverage_95"] > 0.9 and post.parameter_intervals()


def test_varying_noise_in_other_interfaces(rng):
    pytest.importorskip("sklearn")
    x, y = uneven(rng, 100)
    expected = fastgp.fit(x, y, noise="varying").predict(GRID).std
    model = fastgp.sklearn.GPRegressor(noise="varying").fit(x[:, None], y)
    assert_close(model.predict(GRID[:, None], return_std=True)[1], expected, 1e-6)
    assert_close(fastgp.fit_many([(x, y)], noise="varying")[0].predict(GRID).std, expected, 1e-6)


def test_replicates_show_the_noise(rng):
    sites = np.linspace(0, 1, 8)
    post = fastgp.fit(*uneven(rng, 0, np.repeat(sites, 30)), noise="varying")
    assert np.abs(np.log(noise_std(post, sites) / (0.03 * 20**sites))).max() < 0.4


def test_each_output_has_its_own_noise(rng):
    x, y = uneven(rng, 200)
    post = fastgp.fit(x, np.column_stack([y, np.cos(6 * x) + 0.6 / 20**x * rng.normal(size=200)]), noise="varying")
    low, high = noise_std(post, [0.1, 0.9])
    assert high[0] > 4 * low[0] and low[1] > 4 * high[1]


@pytest.mark.parametrize("sites", [None, 30])
def test_weighed_values_are_the_textbook_ones_with_known_variances(sites, rng):
    x, y = uneven(rng, 80, sites and np.r_[rng.choice(np.linspace(0, 1, sites), 400), 0.123])
    post = fastgp.fit(x, y, kernel=k.SE(), noise="varying")
    assert ("replicates" in post.solver) == bool(sites)
    variances = post.gp.noise / post.report.noise.precisions[:, 0]
    reference = naive.condition(post.gp.replace(noise=0.0), x, y, y_var=variances)
    assert np.ptp(np.log(variances)) > 3
    assert_close(post.mean(GRID), reference.predict(GRID)[0], 1e-7)
    assert_close(post.log_likelihood, reference.log_likelihood, 1e-7)
    assert_close(post.loo().mean, post.gp.replace(noise=0.0).condition(x, y, variances).loo().mean, 1e-7)
    dense = post.gp.replace(solver="dense").posterior(post.data, post.report)
    assert_close(post.factorisation.gradient(), dense.factorisation.gradient(), 1e-5)
    assert_close(post.factorisation.solve(y[None, :, None]), dense.factorisation.solve(y[None, :, None]), 1e-6)
    assert_close(post.loo().std, dense.loo().std, 1e-6)
    assert_close(post.predict(GRID).std, dense.predict(GRID).std, 1e-3)


def test_new_rows_are_weighed_by_their_own_noise(rng):
    post = fastgp.fit(*uneven(rng, 150), noise="varying")
    at = np.array([0.1, 0.9])
    before, after = post.predict(at), post.update(at, post.mean(at) + 1)
    weights = after.report.noise.precisions[-2:, 0]
    assert weights[0] > 20 * weights[1] and np.all(after.mean(at) > before.mean)


def test_draws_and_covariances_carry_the_noise(rng):
    post = fastgp.fit(*uneven(rng, 150), noise="varying", kernel=k.SE())
    std = post.predict(GRID).std
    assert_close(np.sqrt(post.covariance(GRID, noise=True).diagonal()), std, 1e-6)
    assert np.abs(post.sample(GRID, 4000, noise=True).std(axis=0) / std - 1).max() < 0.12


def test_heavy_tails_get_honest_intervals_at_each_level(rng):
    X, y = even(rng, 4600, noise=0)
    y += 0.1 * rng.standard_t(3, 4600)
    prediction = fastgp.fit(X[:600], y[:600]).predict(X[600:])
    for level, slack in ((0.5, 0.05), (0.95, 0.02), (0.99, 0.01)):
        low, high = prediction.interval(level)
        assert np.mean((low < y[600:]) & (y[600:] < high)) == pytest.approx(level, abs=slack)


def test_plain_noise_is_left_alone():
    reports = [fastgp.fit(*even(np.random.default_rng(seed), 80)).report for seed in range(40)]
    assert sum(report.noise is not None or report.wild is not None for report in reports) <= 1


def test_units_do_not_matter(rng):
    x, y = uneven(rng, 120)
    own, other = fastgp.fit(x, y).predict(GRID), fastgp.fit(1e3 * x + 7, 1e-4 * y).predict(1e3 * GRID + 7)
    assert_close(1e4 * other.std, own.std, 1e-3)


def test_varying_noise_needs_a_gaussian_fit(rng):
    x, y = uneven(rng, 30)
    with pytest.raises(ValueError, match="noise that varies needs"):
        fastgp.fit(x, y > 0, noise="varying")
    with pytest.raises(ValueError, match="call fit"):
        fastgp.GP(k.SE(1.0, 1.0), noise="varying").condition(x, y)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_varying_noise_on_a_handful_of_values_is_still_finite(n, rng):
    for y in (uneven(rng, n)[1], np.ones(n)):
        assert np.isfinite(fastgp.fit(np.arange(n), y, noise="varying").predict(GRID).interval()).all()


def test_motorcycle_crash():
    x, y = real("league/messy/mcycle")[["times", "accel"]].to_numpy().T
    folds = [np.arange(len(x)) % 10 == fold for fold in range(10)]
    assert np.mean([fastgp.fit(x[~out], y[~out]).predict(x[out]).scores(y[out])["nlpd"] for out in folds]) < 4.27
    assert np.ptp(fastgp.fit(x, y).predict([6.0]).interval()) < 2 * 7


@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_three_wild_values_in_sixty_do_not_move_the_fit(seed, size):
    X, y = even(np.random.default_rng(seed), 60, noise=0.05)
    rows = [7, 30, 51]
    spoiled, y[rows] = y + size * np.isin(range(60), rows) * np.resize([1, -1.5], 60), np.nan
    post = fastgp.fit(X, spoiled)
    assert post.report.wild.tolist() == [[row, 0, spoiled[row]] for row in rows]
    assert_close(post.mean(X), fastgp.fit(X, y).mean(X), 1e-9)
    assert all(f"at row {row}" in post.checks()[0] for row in rows)
    assert np.array_equal(post.impute().mean, spoiled) and not post.impute().std.any()


def test_a_wild_value_in_one_output_spares_the_rest_of_its_row(rng):
    X, y = even(rng, 70)
    Y = np.column_stack([y, 2 * y + 0.1 * rng.normal(size=70)])
    Y[9, 1] = -999
    post = fastgp.fit(X, Y)
    post.save(file := io.BytesIO())
    assert fastgp.load(file).report.wild.tolist() == [[9, 1, -999]] and post.data.count == 139
    assert post.mean(X[9:10])[0, 1] == pytest.approx(2 * y[9], abs=0.5)


def test_a_named_kernel_and_a_quick_fit_keep_every_value(rng):
    X, y = even(rng, 60)
    y[4] = 50
    for post in (fastgp.fit(X, y, kernel=k.SE()), fastgp.fit(X, y, effort="quick")):
        assert post.data.is_complete and any("y = 50 at row 4" in finding for finding in post.checks())


TAILS = {
    "lognormal": lambda X, e: np.exp(X[:, 0] + 1.5 * e),
    "growth": lambda X, e: np.exp(8 * X[:, 0] * X[:, 1]),
    "peak": lambda X, e: np.exp(-60 * np.sum((X - 0.5) ** 2, axis=1)),
    "rare events": lambda X, e: 1.0 * (e > 1.8),
}


@pytest.mark.parametrize("name", TAILS)
def test_a_long_tail_is_not_wild(name):
    for rng in map(np.random.default_rng, range(8)):
        X = rng.uniform(size=(100, 2))
        assert fastgp.fit(X, TAILS[name](X, rng.normal(size=100))).report.wild is None


@pytest.mark.parametrize("spoil", [lambda value: 10 * value, lambda value: -999], ids=["tenfold", "code"])
@pytest.mark.parametrize("row", [5, 50, 150])
def test_jura_nickel(row, spoil):
    table = real("jura_full").to_numpy()
    X, y = table[:, :2].astype(float), real("jura_full")["Ni"].to_numpy(copy=True)
    y[row] = spoil(y[row])
    post = fastgp.fit(X[:259], y[:259])
    assert post.predict(X[259:]).scores(y[259:])["rmse"] < 6.5 and f"at row {row})" in post.checks()[0]


@pytest.mark.parametrize("effort", ["quick", "standard"])
def test_a_table_appended_to_itself_is_one_copy(effort, rng):
    x, y = uneven(rng, 70)
    x[1], y[1] = x[0], y[0]
    once, twice = fastgp.fit(x, y, effort=effort), fastgp.fit(np.tile(x, 2), np.tile(y, 2), effort=effort)
    for post in (twice, fastgp.fit(x, y, weights=2, effort=effort)):
        assert_close(post.mean(GRID), once.mean(GRID), 1e-7)
        assert_close(post.predict(GRID).std, once.predict(GRID).std, 1e-3)
        assert post.held_out_scores[0] == pytest.approx(once.held_out_scores[0], rel=1e-3)
        assert sum("duplicated" in finding for finding in post.checks()) == 1
    assert np.array_equal(twice.impute().mean, np.tile(y, 2))


def test_a_damaged_profile_is_refused(rng):
    post = fastgp.fit(*uneven(rng, 60), noise="varying", kernel=k.SE())
    profile = replace(post.report.noise, features=post.report.noise.features + 5)
    post.gp.posterior(post.data, replace(post.report, noise=profile)).save(file := io.BytesIO())
    with pytest.raises(ValueError, match="noise profile"):
        fastgp.load(file)


def test_rare_events_among_equal_values_are_not_wild():
    for rng in map(np.random.default_rng, range(20)):
        y = rng.permutation([0.0] * 16 + [1.0, 1.0, 1.0, 2.0, 2.0])
        X = np.column_stack([rng.integers(0, 3, 21), rng.normal(size=21) - y, np.arange(21) % 7])
        assert fastgp.fit(X, y).data.count == 21


@pytest.mark.parametrize("rows", [600, 1000])
def test_a_noise_profile_does_not_carry_a_warped_mean_away(rows, read_data):
    """Most of pol's values tie at its floor, and many at its ceiling."""
    table = read_data("league/tables/pol.csv.gz")[:2500]
    X, y = np.column_stack([table[name] for name in table.dtype.names if name not in ("y", "fold")]), table["y"]
    rich, plain = (fastgp.fit(X[:rows], y[:rows], effort=effort) for effort in ("standard", "quick"))
    assert np.std(rich.mean(X[1000:]) - y[1000:]) < 1.1 * np.std(plain.mean(X[1000:]) - y[1000:])


def test_a_refit_looks_again_for_the_wild_values_and_varying_noise_of_the_first_fit():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=160)
    y = np.sin(6 * x) + 0.03 * 20**x * rng.normal(size=160)
    y[17] = -999
    fastgp.fit({"x": x[:140]}, y[:140]).save(file := io.BytesIO())
    post = fastgp.load(file)
    for count in (150, 160):
        post = post.gp.fit({"x": x[:count]}, y[:count])
        quiet, loud = post.predict({"x": [0.1, 0.9]}).std
        assert post.report.wild.tolist() == [[17, 0, -999]] and 4 * quiet < loud < 1
    named = post.gp.replace(kernel=k.SE()).fit({"x": x}, y)
    assert named.report.wild is named.report.noise is None


def test_the_slopes_of_varying_noise_follow_a_logged_input():
    rng = np.random.default_rng(0)
    u, new = rng.uniform(size=120), np.array([1.5, 4.0, 300.0])
    y = np.sin(6 * u) + 0.03 * 20**u * rng.normal(size=120)
    post = fastgp.fit(10 ** (6 * u), y, kernel=k.SE(), noise="varying", input_warp="log")
    above, below = (post.predict(new + h).latent_std for h in (1e-4, -1e-4))
    assert post.gradient(new).latent_std[:, 0] == pytest.approx((above - below) / 2e-4, rel=1e-3)
