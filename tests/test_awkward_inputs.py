"""Kinds of input that have broken other GP libraries, each on every solver and model that it applies to."""

import bisect
import copy
import functools
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contract import assert_close
from routes import LEVEL, ROUTES, on_routes

import fastgp
from fastgp import GP, Fixed, naive
from fastgp import kernels as k
from fastgp.solvers import choice

NEW = np.random.default_rng(1).random((9, 2))


def is_regression(route):
    return route.observe is None or route.name == "student"


def is_plain(route):
    return route.is_plain


def is_warped(route):
    return route.model().warp is not None


def is_off_grid(route):
    return route.layout != "grid"


def has_labels(route):
    return route.model.keywords["likelihood"] in ("bernoulli", "categorical") if route.observe else False


def takes_gaps(route):
    return "matrix" not in route.name


def takes_y_var(route):
    return route.is_plain and choice.allows_any_kernel(route.model().solver) or route.name == "autoregressive"


@functools.cache
def usual(route):
    """Ordinary data, and the fit to it that awkward forms of the same data must match."""
    X, Y = route.data(np.random.default_rng(0))
    return X, Y, route.fit(X, Y)


def r_squared(found, truth):
    return np.min(1 - np.mean((found - truth) ** 2, axis=0) / np.var(truth, axis=0))


def assert_finite(prediction):
    assert all(np.isfinite(values).all() for values in (prediction.mean, prediction.std, prediction.latent_std))


def assert_alike(found, expected, tolerance):
    for part in ("mean", "std", "latent_std"):
        assert_close(getattr(found, part), getattr(expected, part), tolerance)


def noise_of(post):
    return np.diag(post.gp.noise) if np.ndim(post.gp.noise) == 2 else post.gp.noise


@on_routes()
def test_the_route_reaches_its_solver(route):
    assert route.solver in usual(route)[2].solver.lower()


@on_routes()
def test_columns_in_very_different_units(route):
    (X, Y, plain), units = usual(route), np.array([5000, 0.001])
    scaled = route.fit(X * units, Y)
    assert_alike(scaled.predict(NEW * units), plain.predict(NEW), 1e-4)
    for path in [path for path in plain.gp.parameters if path.endswith("lengthscale")]:
        np.testing.assert_allclose(scaled.gp.parameters[path][:2], plain.gp.parameters[path][:2] * units, rtol=1e-3)


@on_routes(is_regression)
def test_a_wide_range_and_a_large_mean(route):
    x = np.linspace(0, 1000, 30)
    X, between = (np.column_stack([part, np.zeros(len(part))]) for part in (x, (x[1:] + x[:-1]) / 2))
    X = {"scattered": X, "repeated": np.vstack([X, X]), "grid": np.vstack([X, X + [0, 1]])}[route.layout]
    post = route.fit(X, route.blanked(50 * route.truth(np.sin(X[:, 0] / 100))))
    assert r_squared(post.mean(between), 50 * route.truth(np.sin(between[:, 0] / 100))) > 0.99


@on_routes(lambda route: is_regression(route) and is_off_grid(route))
def test_two_columns_of_a_hundred(route, rng):
    def f(X):
        return np.sin(6 * X[:, 17]) + 4 * (X[:, 60] - 0.5) ** 2

    X, new = route.points(rng, 300, 100), rng.random((200, 100))
    post = route.fit(X, route.values(rng, f(X), 0.05))
    assert r_squared(post.mean(new), route.truth(f(new))) > 0.9
    assert set(np.argsort(post.relevance())[-2:]) == {17, 60}


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 1e9), (1e-6, 0.0), ([1, 1e3, 1e-3], 0.0)], ids=str)
@on_routes(is_regression)
def test_results_follow_the_outputs_units(route, scale, shift):
    X, Y, plain = usual(route)
    scale, shift = np.resize(scale, route.m), 0.0 if is_warped(route) else shift  # a logarithm has an origin
    scaled = route.fit(X, Y * scale + shift)
    found, expected = scaled.predict(NEW), plain.predict(NEW)
    assert_close((found.mean - shift) / scale, expected.mean, 1e-5)
    assert_close(found.std / scale, expected.std, 1e-4)
    if route.name != "autoregressive":
        assert_close(scaled.gradient(NEW).mean / scale[:, None], plain.gradient(NEW).mean, 1e-3)


@pytest.mark.parametrize(("spacing", "offset"), [(1, [1.7e12, 0]), (10, [5e5, 5e6])], ids=["time", "map"])
@on_routes()
def test_the_origin_of_the_inputs_does_not_matter(route, rng, spacing, offset):
    X = spacing * np.round(100 * route.points(rng, 40))
    Y, new = route.values(rng, np.sin(X.sum(axis=1) / spacing / 30)), X[:9] + 0.5
    plain, moved = route.fit(X, Y), route.fit(X + offset, Y)
    assert moved.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)
    assert_alike(moved.predict(new + offset), plain.predict(new), 1e-4)


@pytest.mark.parametrize("shape", [(9,), (9, 1), (9, 3)])
@on_routes(lambda route: "classes" not in route.name)
def test_std_has_the_shape_of_the_mean(route, rng, shape):
    Y = rng.permuted(np.resize(np.linspace(-1, 1, 9), shape[::-1]).T, axis=0)
    post = route.fit(route.points(rng, 9), route.blanked(route.observe(Y) if route.observe else LEVEL + Y))
    for rows in (0, 1, 3, 4):
        found = post.predict(NEW[:rows])
        assert found.mean.shape == found.std.shape == found.latent_std.shape == (rows, *shape[1:])


@pytest.mark.parametrize("value", [3.5, 0.0, 1e9 + 0.1])
@on_routes(is_regression)
def test_a_constant_is_predicted(route, rng, value):
    X, value = route.points(rng, 20), value or float(is_warped(route))
    post = route.fit(X, route.blanked(np.full((len(X), route.m), value)))
    assert_finite(found := post.predict(NEW))
    assert_close(found.mean, np.full((9, route.m), value), 1e-7)
    assert str(post)


@on_routes(lambda route: is_regression(route) and is_off_grid(route))
def test_one_row_is_predicted(route):
    row = [[1.0, 3.0, 20.0][: route.m]]
    assert_finite(found := route.fit([[0.5, 2.0]], row).predict([[9.0, 9.0]]))
    assert_close(found.median, row, 1e-7)


@on_routes(is_regression)
def test_a_constant_output_harms_no_other(route):
    X, Y, plain = usual(route)
    assert_finite(found := route.fit(X, np.column_stack([Y, np.full(len(X), 2.5)])).predict(NEW))
    assert_close(found.mean[:, -1], np.full(9, 2.5), 1e-3)
    expected = plain.predict(NEW)
    assert np.abs((found.mean[:, :-1].squeeze() - expected.mean) / expected.std).max() < 1
    np.testing.assert_allclose(found.std[:, :-1].squeeze(), expected.std, rtol=0.35)


@on_routes()
def test_a_constant_column_changes_nothing(route):
    X, Y, plain = usual(route)
    found = route.fit(np.insert(X, 0, 7, axis=1), Y).predict(np.insert(NEW, 0, 7, axis=1))
    assert_alike(found, plain.predict(NEW), 2e-3)


@on_routes(is_regression)
def test_hard_small_fits_end_with_finite_parameters(route):
    for seed in range(100 if route.name == "default" else 2):
        rng = np.random.default_rng(seed)
        X, few = route.points(rng, 30), route.points(rng, 5)
        plane = route.fit(X, route.values(rng, X @ [2, -1], noise=0))
        noise = route.fit(few, route.values(rng, np.zeros(len(few)), noise=1), restarts=10, seed=seed)
        assert all(np.isfinite(value).all() for post in (plane, noise) for value in post.gp.parameters.values())
        assert_close(plane.mean([[0.5, 0.5]]), route.truth(np.array([0.5])), 1e-3)


def line(route, n):
    """Even points of [0, 1] in the first column."""
    X = np.column_stack([np.linspace(0, 1, n), np.zeros(n)])
    return {"scattered": X, "repeated": np.vstack([X, X[::9]]), "grid": np.vstack([X, X + [0, 1]])}[route.layout]


@pytest.mark.parametrize("noise", [1e-10, 0.0], ids=["tiny", "none"])
@on_routes(is_plain)
def test_interpolation_without_noise(route, noise):
    X, new = line(route, 60), np.column_stack([np.linspace(0, 1, 200), np.zeros(200)])
    post = route.prior(k.SE(1.0), Fixed(noise)).condition(X, route.blanked(route.truth(np.sin(X[:, 0])) - LEVEL))
    assert_finite(found := post.predict(new))
    assert_close(found.mean, route.truth(np.sin(new[:, 0])) - LEVEL, 1e-4)
    assert found.std.max() < 1e-3
    assert noise or (post.jitter > 0 and "jitter" in str(post))


def takes_noise(route):
    return route.observe is None and route.name not in ("orthogonal", "autoregressive")


@on_routes(takes_noise)
def test_a_fit_without_noise_interpolates(route):
    def f(X):
        return LEVEL + np.sin(5 * X[:, :1] + np.arange(route.m))

    X = line(route, 60)
    post, new = route.fit(X, route.blanked(f(X)), noise=Fixed(0)), X[5:55] + [0.003, 0]
    assert_finite(found := post.predict(new))
    assert_close(found.mean - LEVEL, f(new) - LEVEL, 1e-3)


@on_routes(takes_noise)
def test_equal_rows_that_disagree_without_noise(route):
    X = np.array([[0.0, 0], [1, 0], [0, 1], [1, 0], [1, 1]])
    with pytest.raises(ValueError, match="rows 1 and 3 of X are equal"):
        route.fit(X, route.truth(np.arange(5.0)), noise=Fixed(0))


@pytest.mark.parametrize("kind", [k.Matern12, k.Matern32, k.Matern52])
@on_routes(lambda route: route.name not in ("default", "default outputs"))
def test_equal_and_nearly_equal_rows(route, kind, rng):
    if route.layout == "grid":
        X, kernel = np.dstack(np.meshgrid(*[[0, 1e-8, 0.4, 1]] * 2)).reshape(-1, 2), kind(columns=0) * kind(columns=1)
    else:
        X, kernel = np.vstack([NEW, NEW[:3], NEW[3:6] + 1e-8]), kind()
    Y = route.values(rng, np.sin(5 * X[:, 0]))
    post = route.fit(X, Y, kernel=kernel)
    assert_finite(post.predict(X))
    if route.name != "autoregressive":
        (value, gradient), slopes = post.gp.log_likelihood_and_gradient(X, Y), post.gradient(X)
        assert all(np.isfinite(part).all() for part in (value, *gradient.values(), slopes.mean, slopes.latent_std))


@on_routes(is_regression)
def test_intervals_cover_fresh_data(route, rng):
    X, new = route.points(rng, 200), rng.random((1000, 2))
    post, truth = route.fit(X, route.values(rng, np.sin(6 * X[:, 0]), 0.3)), route.truth(np.sin(6 * new[:, 0]))
    fresh, found = truth + 0.3 * rng.normal(size=truth.shape), post.predict(new)
    low, high = found.interval(0.95)
    assert 0.915 < np.mean((low < fresh) & (fresh < high)) < 0.98
    noise = found.std**2 - found.latent_std**2
    assert np.mean(noise) == pytest.approx(0.09, rel=0.3)
    if route.is_plain:
        assert np.all((noise > noise_of(post)) & (noise < 1.15 * noise_of(post))) and np.ptp(noise, axis=0).max() < 1e-9


@on_routes(takes_y_var)
def test_known_noise_is_never_reused(route, rng):
    X, Y = route.data(rng, 12)
    post, new = route.fit(X, Y, rng.uniform(0.5, 1, Y.shape)), rng.random((12, 2))
    few, as_many = post.predict(new[:5]), post.predict(new)
    assert_close(as_many.std[:5], few.std)
    assert np.all(as_many.std**2 - as_many.latent_std**2 < 0.5)
    assert_close(post.predict(new, y_var=np.full(Y.shape, 2.0)).std ** 2, as_many.std**2 + 2)


@on_routes(lambda route: not takes_y_var(route))
def test_known_noise_is_refused_where_it_cannot_be_used(route):
    X, Y, _ = usual(route)
    with pytest.raises(ValueError, match="y_var"):
        route.fit(X, Y, np.linspace(0.1, 0.2, Y.size).reshape(Y.shape))


def rough(X):
    return sum(np.sin(1.7**j * (X[:, j % 2, None] + 0.3 * X[:, :1]) + j) / 1.4**j for j in range(3, 12))


def smooth(X):
    return np.sin(4 * X[:, :1]) + X[:, 1:] - 0.5


def mixed(X):
    return np.sin(5 * X[:, :1] + np.arange(6) / 2) + X[:, 1:]


def with_holes(f, rng):
    return np.where(rng.random(f.shape) < 0.3, np.nan, rng.normal(f, 0.3))


# The truth, what is observed of it, and limits on flops and bytes that bring the change down to a small size.
SWITCHES = {
    "vecchia": (rough, lambda f, rng: rng.normal(f, 0.01), 5e8, 1e7),  # too few bytes for inducing points
    "inducing": (smooth, lambda f, rng: rng.normal(f, 0.3), 5e8, 8e9),
    "conjugate gradients": (mixed, with_holes, 1e11, 2e7),
    "variational": (smooth, lambda f, rng: rng.normal(f, 0.5) > 0, 5e8, 8e9),
}


@pytest.mark.parametrize("name", SWITCHES)
def test_the_error_does_not_jump_where_the_solver_changes(name, rng, monkeypatch):
    (f, observe, flops, budget), (X, new) = SWITCHES[name], rng.random((2, 1000, 2))
    for limit in ("solvers.choice.EXACT_FIT", "solvers.choice.EXACT_POSTERIOR", "inference.choice.DENSE_FLOPS"):
        monkeypatch.setattr(f"fastgp.{limit}", flops)
    Y = observe(f(X), rng)
    gp = fastgp.fit(X[:100], Y[:100], max_memory=budget).gp

    def has_changed(rows):
        post = gp.condition(X[:rows], Y[:rows])
        return not post.exact and post.solver != "ep"

    n = bisect.bisect(range(1000), False, 100, key=has_changed)
    under, over = (fastgp.fit(X[:rows], Y[:rows], max_memory=budget) for rows in (n - 1, n))
    assert name not in under.solver and name in over.solver and not over.exact and over.converged
    fresh = observe(f(new), rng)
    errors = [np.sqrt(np.nanmean((post.mean(new) - fresh) ** 2)) for post in (under, over)]
    assert errors[1] < 1.05 * errors[0]


@on_routes(is_plain)
def test_blank_halves_rows_and_gaps(route, rng):
    X, Y = route.data(rng, 64)
    Y = Y.reshape(len(X), -1)
    Y[32:, 0] = Y[7] = Y[16:24] = np.nan
    post = route.fit(X, Y)
    found, (mean, std, _) = post.gp.condition(X, Y).predict(NEW), naive.condition(post.gp, X, Y).predict(NEW)
    assert_close(post.predict(NEW).mean, mean, 1e-8 if post.exact else 1e-3)
    is_probed = "conjugate" in route.name  # whose variances are estimates
    assert_close(found.std / std, np.ones(std.shape), 1e-7 if post.exact else 0.15 if is_probed else 1e-2)


@on_routes(lambda route: not route.is_plain and takes_gaps(route))
def test_blank_rows_are_as_if_absent(route, rng):
    X, Y, post = usual(route)
    blank = np.full((9, *Y.shape[1:]), np.nan)
    found = post.gp.condition(np.vstack([NEW / 2, X]), np.concatenate([blank, Y]))
    assert_alike(found.predict(NEW), post.gp.condition(X, Y).predict(NEW), 1e-4)
    assert_finite(route.fit(np.vstack([NEW / 2, X]), np.concatenate([blank, Y])).impute())


def spoiled(array, value, rows=slice(4, None)):
    array = array.reshape(len(array), -1).copy()
    array[rows, -1] = value
    return array


@on_routes()
def test_bad_cells_are_named(route):
    X, Y, post = usual(route)
    last = "column 0|Y" if route.m == 1 else f"column {route.m - 1}"
    with pytest.raises(ValueError, match="X has inf in column 1, first at row 4"):
        route.fit(spoiled(X, np.inf), Y)
    with pytest.raises(ValueError, match="X has inf in column 1, first at row 4"):
        post.predict(spoiled(X, np.inf))
    with pytest.raises(ValueError, match=f"(?=.*inf)(?=.*({last})).*row 4"):
        route.fit(X, spoiled(Y, np.inf))
    with pytest.raises(ValueError, match=f"(?=.*no observed)(?=.*({last}))"):
        route.fit(X, spoiled(Y, np.nan, slice(None)))


@on_routes()
def test_bad_shapes_are_named(route):
    X, Y, post = usual(route)
    with pytest.raises(ValueError, match=rf"Y has shape \({len(X) - 1},.* X has {len(X)} rows; expected"):
        route.fit(X, Y[1:])
    with pytest.raises(ValueError, match=r"X has shape \(9, 1\) but 2 columns are expected"):
        post.predict(NEW[:, :1])
    with pytest.raises(ValueError, match=r"lengthscale has 2 values but .* 3 columns; give 3"):
        route.fit(np.column_stack([X, X[:, 0]]), Y, kernel=k.SE([1.0, 2.0]))


@pytest.mark.parametrize("added", [1, 2, 5])
@on_routes(is_off_grid)
def test_adding_rows_equals_conditioning_on_all(route, added):
    X, Y, post = usual(route)
    found = post.gp.condition(X[:-added], Y[:-added]).update(X[-added:], Y[-added:])
    expected = post.gp.condition(X, Y)
    assert_alike(found.predict(NEW), expected.predict(NEW), 1e-7)
    assert_close(found.log_likelihood, expected.log_likelihood, 1e-7)


@on_routes(lambda route: route.layout == "grid")
def test_adding_rows_off_a_grid_equals_conditioning_on_all(route, rng):
    X, Y, post = usual(route)
    found = post.gp.condition(X, Y).update(NEW[:1], Y[:1]).update(NEW[1:3], Y[1:3]).update(NEW[3:8], Y[3:8])
    expected = post.gp.replace(solver="dense").condition(np.vstack([X, NEW[:8]]), np.concatenate([Y, Y[:8]]))
    assert_alike(found.predict(NEW), expected.predict(NEW), 1e-7)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_million_predictions_take_the_result_and_a_bounded_block(rng):
    gp = GP(k.ICM(k.SE(0.3), 0.5 * np.eye(10) + 0.5), 0.1)
    post, new = gp.condition(rng.random((200, 2)), rng.normal(size=(200, 10))), rng.random((1_000_000, 2))
    assert peak_bytes(lambda: post.predict(new)) < 3 * 80e6 + 120e6


@on_routes()
def test_the_memory_of_predictions_grows_only_by_the_result(route, rng, monkeypatch):
    monkeypatch.setattr("fastgp.arrays.BLOCK_BYTES", 1 << 14)
    post, new = usual(route)[2], rng.random((3000, 2))
    half, whole = (peak_bytes(lambda rows=rows: post.predict(new[:rows]).std) for rows in (1500, 3000))
    assert (whole - half) / 1500 < 8 * 16 * post.predict(NEW).mean[0].size * len(post.members)


@pytest.mark.parametrize("m", [1, 2])
@pytest.mark.parametrize("solver", ["auto", "exact", "vecchia", "inducing"])
def test_replicates_are_merged_exactly(rng, solver, m):
    sites = rng.uniform(0, 5, (100, 2))
    X = np.tile(sites, (500, 1))
    Y = np.sin(X[:, :1] + np.arange(m)) + 0.5 * rng.normal(size=(len(X), m))
    post = fastgp.fit(X, Y, solver=solver, max_memory=50e6)
    assert "replicates" in post.solver and post.exact == (solver in ("auto", "exact"))
    np.testing.assert_allclose(noise_of(post), 0.25, rtol=0.03)
    pooled = post.gp.with_parameters({"noise": post.gp.noise / 500})
    expected = naive.condition(pooled, sites, Y.reshape(500, 100, m).mean(axis=0)).mean(sites)
    assert_close(post.mean(sites), expected, 1e-7 if post.exact else 0.02)


@pytest.mark.parametrize(("rows", "threshold"), [(100, 0.5), (300, 0.99)], ids=["separable", "three positives"])
@on_routes(has_labels)
def test_separable_and_unbalanced_labels(route, rng, rows, threshold):
    X = np.column_stack([(np.arange(rows) + 0.5) / rows, rng.random(rows)])
    labels = (X[:, 0] > threshold) + 2.0 * (X[:, 0] < 0.2) * ("classes" in route.name)
    post = route.fit(X, labels if route.m == 1 else np.column_stack([labels, 1 - labels]))
    found = post.predict(np.vstack([X, 100 * NEW])).probabilities
    assert np.all((found >= 0) & (found <= 1))
    if "classes" in route.name:
        assert_close(found.sum(axis=1), np.ones(rows + 9))
    positive = found[:rows, 1] if "classes" in route.name else found[:rows].reshape(rows, -1)[:, 0]
    assert positive[labels == 1].mean() > 5 * positive[labels != 1].mean()


@on_routes()
def test_every_kind_of_array_gives_the_same_result(route, rng, tmp_path):
    X = np.round(50 * route.points(rng, 20))
    Y = route.values(rng, np.sin(X[:, 0] / 8)).astype(np.float32)
    np.save(tmp_path / "X.npy", X)
    locked = X.copy()
    locked.flags.writeable = False
    post = route.fit(X, Y.astype(float))
    expected, masked = (
        (post.predict(X), post.gp.condition(X, Y.astype(float)).predict(X)),
        np.ma.array(np.nan_to_num(Y), mask=np.isnan(Y)),
    )
    forms = [
        (np.load(tmp_path / "X.npy", mmap_mode="r"), masked),
        (np.asfortranarray(X), np.asfortranarray(Y)),
        (locked, np.repeat(Y, 2, axis=0)[::2]),
        (np.repeat(X, 2, axis=1)[:, ::2], Y.tolist()),
        (X.astype(int), Y),
        (X.astype(np.float32), Y),
        (X.tolist(), Y),
    ]
    for position, given in enumerate(forms):
        before = pickle.dumps(given)
        found = (route.fit(*given) if position < 2 else post.gp.condition(*given)).predict(given[0])
        assert_alike(found, expected[position >= 2], 0 if position < 2 else 1e-5)
        assert pickle.dumps(given) == before


@on_routes()
def test_the_callers_arrays_can_change_afterwards(route):
    X, Y, expected = copy.deepcopy(usual(route))
    new, post = NEW.copy(), route.fit(X, Y)
    prediction = post.predict(new)
    X[:], Y[:], new[:] = 0, 1, 0
    for found in (prediction, post.predict(NEW), copy.deepcopy(post).predict(NEW)):
        assert_alike(found, expected.predict(NEW), 1e-5)
        assert_close(found.output_covariance, expected.predict(NEW).output_covariance, 1e-5)


def test_a_new_process_predicts_the_same(tmp_path):
    posts = {route.name: usual(route)[2] for route in ROUTES if route.name != "replicates"}
    for name, post in posts.items():
        post.save(tmp_path / name)
    code = """
import pickle, sys, fastgp
new, posts = pickle.load(sys.stdin.buffer)
found = {name: [post.predict(new) for post in (pickled, fastgp.load(name))] for name, pickled in posts.items()}
pickle.dump({name: [(p.mean, p.std) for p in both] for name, both in found.items()}, sys.stdout.buffer)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((NEW, posts)), cwd=tmp_path)
    for name, both in pickle.loads(printed).items():
        expected = posts[name].predict(NEW)
        assert_close(both, [(expected.mean, expected.std)] * 2, 1e-5)


def test_fits_from_several_threads_agree_with_serial_ones():
    expected = [usual(route) for route in ROUTES]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda route, known: route.fit(*known[:2]).predict(NEW), ROUTES, expected))
    for ours, (_, _, post) in zip(found, expected, strict=True):
        assert_alike(ours, post.predict(NEW), 1e-9)


def test_fits_in_worker_processes_agree_with_serial_ones():
    from joblib import Parallel, delayed

    routes = [route for route in ROUTES if route.name != "replicates"]
    found = Parallel(2)(delayed(route.model().fit)(*usual(route)[:2]) for route in routes)
    for ours, route in zip(found, routes, strict=True):
        assert_alike(ours.predict(NEW), usual(route)[2].predict(NEW), 1e-5)


@pytest.mark.parametrize("sentinel", [-9999.0, 1e12])
@on_routes(takes_y_var)
def test_a_value_switched_off_by_its_known_noise_is_as_if_missing(route, sentinel):
    X, Y, _ = usual(route)
    y_var, first = np.zeros(Y.shape), (0, -1)[: Y.ndim]
    y_var[first], blank, wild = 1e40, Y.copy(), Y.copy()
    blank[first], wild[first] = np.nan, sentinel
    assert_alike(route.fit(X, wild, y_var).predict(NEW), route.fit(X, blank, np.zeros(Y.shape)).predict(NEW), 2e-3)


@on_routes(lambda route: route.m == 1 and is_regression(route) and is_off_grid(route))
def test_two_points_give_a_sane_fit(route):
    found = route.fit([0.0, 1.0], [11.0, 13.0]).predict([0.5, 10.0])
    assert found.median[0] == pytest.approx(12, abs=0.2) and 0.3 < found.std[1] < 10


@pytest.mark.parametrize("method", ["cholesky", "eigen"])
@pytest.mark.parametrize("noise", [0.0, [0.0, 0.01]], ids=str)
def test_several_outputs_without_noise(method, noise):
    x = np.linspace(0, 1, 60)
    gp = GP(k.ICM(k.SE(1.0), [[1, 0.5], [0.5, 1]]), Fixed(noise), solver=fastgp.solvers.Kronecker(method))
    posterior = gp.condition(x, np.column_stack([np.sin(x), np.cos(x)]))
    assert_finite(found := posterior.predict(x + 0.003))
    assert_close(found.mean[:, 0], np.sin(x + 0.003), 1e-4)
    assert posterior.jitter > 0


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


@pytest.mark.parametrize("m", [1, 10])
def test_eight_values_for_each_output_keep_honest_intervals(m, rng):
    covered = []
    for _ in range(40 // m):
        loadings, x, output = rng.normal(size=(3, m)), rng.uniform(0, 6, 8 * m + 200), np.arange(8 * m) % m
        Y = np.column_stack([x**0, np.sin(x), np.cos(x / 2)]) @ loadings + 0.2 * rng.normal(size=(len(x), m))
        post = fastgp.fit(*fastgp.from_long(x[: 8 * m], output, Y[np.arange(8 * m), output])[:2])
        low, high = post.predict(x[8 * m :]).interval(0.95)
        covered.append((low < Y[8 * m :]) & (Y[8 * m :] < high))
    assert np.mean(covered) > 0.84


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

    def test_rows_reordered_against_a_default_index_are_refused(self, table):
        table = table.reset_index(drop=True)
        with pytest.raises(ValueError, match="same index in different orders"):
            fastgp.fit(table.sort_values("a")[["a"]], table["y"])

    def test_results_about_the_training_rows_keep_their_index(self, table):
        posterior = fastgp.fit(table[["a"]], table["y"])
        assert posterior.loo().to_frame().index.equals(table.index)

    def test_long_form_keeps_a_table(self, table):
        X, Y, _ = fastgp.from_long(table[["a", "kind"]], np.arange(30) % 3, table["y"])
        assert fastgp.fit(X, Y).data.input_names == ("a", "kind")
