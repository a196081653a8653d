"""The parts that the default's richer models are made of."""

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import GP, Fixed, naive, warps
from fastgp import kernels as k

_rng = np.random.default_rng(0)
X = np.column_stack([_rng.lognormal(size=60), _rng.normal(size=60), _rng.integers(4, size=60)])
y = np.log(X[:, 0]) + np.sin(2 * X[:, 1]) + 0.1 * _rng.normal(size=60)


def test_additive_is_the_sum_of_its_copies():
    additive = k.Additive(k.Matern32([1.0, 2.0], 0.5), columns=[2, 0])
    assert_close(additive(X), (k.Matern32(1.0, 0.5, columns=2) + k.Matern32(2.0, 0.5, columns=0))(X), 1e-12)


@pytest.mark.parametrize("inner", [k.Matern52([1, 2, 3], [3, 2, 1]), k.SE(2.0) * k.Periodic(1.0, period=[2, 3, 5])])
def test_additive_has_the_right_likelihood_and_gradient(inner):
    gp = GP(k.Additive(inner), noise=0.1)
    value, gradient = gp.log_likelihood_and_gradient(X, y)
    assert_close(value, naive.Posterior(gp, X, y).log_likelihood, 1e-9)
    for path, now in gp.parameters.items():
        up, down = (gp.with_parameters({path: now + step}).log_likelihood(X, y) for step in (1e-6, -1e-6))
        assert np.sum(gradient[path]) == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-4)


def test_additive_learns_many_effects_from_few_rows_and_reads_categories():
    rng = np.random.default_rng(1)
    U, kind = rng.uniform(-2, 2, (400, 8)), rng.integers(3, size=400)
    f = np.sin(2 * U).sum(axis=1) + np.array([1, -1, 2])[kind]
    table = {f"x{c}": U[:, c] for c in range(8)} | {"kind": np.array(["a", "b", "c"])[kind]}
    old = {name: values[:120] for name, values in table.items()}
    post = fastgp.fit(old, f[:120] + 0.05 * rng.normal(size=120), kernel=k.Additive(k.Matern52()))
    assert np.std(post.mean(table) - f) < 0.05 * f.std()
    assert post.gp.kernel[0].kernel.lengthscale.shape == (8,)
    assert_close(post.gp.condition(old, post.data.Y[:, 0]).mean(table), post.mean(table), 1e-9)


@pytest.mark.parametrize("warp", [warps.YeoJohnson(0.3, 2.0, 0.5), warps.YeoJohnson(2.0), warps.Logit(0.01)])
def test_a_warp_has_the_right_inverse_and_slopes(warp):
    values = np.linspace(*((0.01, 0.99) if isinstance(warp, warps.Logit) else (-5, 5)), 20)[:, None]
    slopes = (warp.forward(values + 1e-6) - warp.forward(values - 1e-6)) / 2e-6
    assert_close(warp.inverse(warp.forward(values)), values, 1e-12)
    assert_close(np.exp(warp.log_slopes(values)), slopes, 1e-6)
    assert_close(warp.inverse_slope(warp.forward(values)), 1 / slopes, 1e-6)


def test_yeojohnson_has_the_right_gradient_and_learns_a_power_in_any_units():
    at = [GP(k.SE(1.0), 0.1, warp=warps.YeoJohnson(0.6 + step)) for step in (0, 1e-6, -1e-6)]
    expected = (at[1].log_likelihood(X, y) - at[2].log_likelihood(X, y)) / 2e-6
    assert at[0].log_likelihood_and_gradient(X, y)[1]["warp.power"] == pytest.approx(expected, rel=1e-5)
    small, large = (fastgp.fit(X, unit * np.expm1(y), kernel=k.SE(), warp="yeojohnson") for unit in (1, 1000))
    assert small.gp.warp.power < 0.4
    assert_close(large.mean(X), 1000 * small.mean(X), 1e-6)


def test_logit_takes_fractions_that_reach_the_ends():
    fractions = np.clip(0.5 + y / 3, 0, 1)
    low, high = (prediction := fastgp.fit(X, fractions, warp="logit").predict(X)).interval()
    assert low.min() >= 0 and high.max() <= 1 and np.std(prediction.mean - fractions) < 0.1
    with pytest.raises(ValueError, match="fractions"):
        fastgp.fit(X, y, warp="logit")


@pytest.mark.parametrize("input_warp", ["log", "ranks"])
def test_an_input_warp_is_the_model_of_warped_inputs_seen_from_outside(input_warp):
    post = fastgp.fit(X, y, kernel=k.Matern52(), input_warp=input_warp, priors=False)
    new = np.column_stack([np.geomspace(0.01, 100, 30), np.linspace(-5, 5, 30), np.linspace(-1, 5, 30)])
    (old_warped, _), (new_warped, slopes) = map(post.gp.input_warp.forward, (X, new))
    assert (np.diff(new_warped, axis=0) > 0).all() and (slopes > 0).all()
    assert_close(post.mean(new), naive.Posterior(post.gp, old_warped, y).predict(new_warped)[0], 1e-7)
    gradient = post.gradient(new)
    for column, step in enumerate(1e-5 * np.eye(3)):
        up, down = post.predict(new + step), post.predict(new - step)
        assert_close(gradient.mean[:, column], (up.mean - down.mean) / 2e-5, 1e-3)
        assert_close(gradient.latent_std[:, column], (up.latent_std - down.latent_std) / 2e-5, 1e-3)
    moved = fastgp.fit(7 * X - 100, y, kernel=k.Matern52(), input_warp=input_warp, priors=False)
    assert_close(moved.mean(7 * new - 100), post.mean(new), 1e-4)


def test_known_variances_of_new_rows_go_through_a_warp():
    post = GP(k.SE(2.0), Fixed(1e-4), warp=warps.YeoJohnson(0.5)).condition(X, 10 + y)
    added = post.predict(X, y_var=np.full(60, 0.01)).std ** 2 - post.predict(X).std ** 2
    assert_close(added, np.full(60, 0.01), 0.01)
    assert_close(post.update(X[:1], [20.0], y_var=[1e12]).mean(X), post.mean(X), 1e-5)
