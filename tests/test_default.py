"""What the default finds beyond one stationary model, and that it finds nothing where there is nothing."""

import io
import tracemalloc

import numpy as np
import pytest
from contract import assert_close

import fastgp
from fastgp import kernels as k


def rmse(predicted, truth):
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def steps(rng, n):
    """Effects with jumps, which add up."""
    X = rng.normal(size=(n, 6))
    return X, (X > 0.3) @ np.array([2, -1.5, 1, 1, -1, 0.5]) + 0.2 * rng.normal(size=n)


def costs(rng, n):
    """A fifth are zero, and the rest vary by factors that the inputs hardly explain."""
    X = rng.normal(size=(n, 8))
    mean = 4 + 0.4 * X[:, 0] - 0.3 * X[:, 1]
    return X, np.exp(mean + 1.5 * rng.normal(size=n)) * (rng.random(n) > 0.2)


@pytest.mark.parametrize("d", [1, 3])
def test_draws_from_a_matern_process_end_as_that_one_model(d):
    plain = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 4, (120, d))
        y = np.linalg.cholesky(k.Matern52(0.5 * d)(X) + 0.02 * np.eye(120)) @ rng.normal(size=120)
        post = fastgp.fit(X, y)
        is_stationary = type(post.gp.kernel) in (k.SE, k.Matern52, k.Matern32)
        plain += len(post.members) == 1 and is_stationary and post.gp.warp is post.gp.input_warp is None
    assert plain >= 8


def test_effort_widens_the_search_and_never_changes_a_named_kernel():
    rng = np.random.default_rng(0)
    (X, y), (new, truth) = steps(rng, 200), steps(rng, 1000)
    quick, standard, thorough = (fastgp.fit(X, y, effort=effort) for effort in ("quick", "standard", "thorough"))
    assert len(quick.members) == 1 and quick.gp.input_warp is None
    assert quick.report.evaluations < standard.report.evaluations < thorough.report.evaluations
    assert max(rmse(post.mean(new), truth) for post in (standard, thorough)) < 0.75 * rmse(quick.mean(new), truth)
    named = fastgp.fit(X, y, kernel=k.Matern52(), effort="thorough")
    assert len(named.members) == 1 and type(named.gp.kernel) is k.Matern52
    with pytest.raises(ValueError, match="effort is 'fast'"):
        fastgp.fit(X, y, effort="fast")


@pytest.mark.parametrize("seed", range(3))
def test_skewed_costs_with_zeros_are_predicted_as_well_as_by_a_line_and_never_below_zero(seed):
    rng = np.random.default_rng(seed)
    (X, y), (new, truth) = costs(rng, 400), costs(rng, 4000)
    prediction = fastgp.fit(X, y).predict(new)
    line = np.column_stack([new, np.ones(4000)]) @ np.linalg.lstsq(np.column_stack([X, np.ones(400)]), y, rcond=None)[0]
    low, high = prediction.interval()
    assert rmse(prediction.mean, truth) < 1.01 * rmse(line, truth)
    assert prediction.mean.min() >= 0 and low.min() >= 0
    assert np.mean((low <= truth) & (truth <= high)) > 0.9


def test_an_input_over_four_decades_is_as_good_as_its_logarithm():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        logs, new = rng.uniform(0, 9.2, 80), np.linspace(0.3, 9, 200)
        y = np.sin(logs) + 0.05 * rng.normal(size=80)
        by_hand = fastgp.fit(logs, y, effort="quick").mean(new)
        ratios.append(rmse(fastgp.fit(np.exp(logs), y).mean(np.exp(new)), np.sin(new)) / rmse(by_hand, np.sin(new)))
    assert np.mean(ratios) < 1.25


QUANTITIES = {
    "rain": (lambda x, e: np.maximum(x + 0.7 + e, 0) ** 2, np.inf),
    "concentration": (lambda x, e: np.exp(0.4 * x + 0.6 * e), np.inf),
    "yield": (lambda x, e: 1 / (1 + np.exp(-2.5 * x - 0.6 * e)), 1.0),
}


@pytest.mark.parametrize("name", QUANTITIES)
def test_predictions_stay_where_the_data_can_be(name):
    rng, (quantity, most) = np.random.default_rng(0), QUANTITIES[name]
    x, new = rng.uniform(-2, 2, 150), rng.uniform(-2.5, 2.5, 500)
    fastgp.fit(x, quantity(x, rng.normal(size=150))).save(file := io.BytesIO())
    post, truth = fastgp.load(file), quantity(new, rng.normal(size=500))
    low, high = post.predict(new).interval()
    for values in (low, high, post.mean(new), post.sample(new, 5, noise=True), post.loo().interval()):
        assert np.min(values) >= 0 and np.max(values) <= most
    assert np.mean((low <= truth) & (truth <= high)) > 0.88
    assert np.isfinite(post.log_predictive_density([0.0], [-0.1])).all()
    assert post.update([-2.0] * 20, [-0.5] * 20).predict([-2.0]).interval()[0] < 0


def test_values_that_merely_happen_to_be_positive_have_no_limit():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, 40)
    assert fastgp.fit(x, 2 * x + 0.05 * rng.normal(size=40)).predict([-3.0]).interval()[0] < 0


def test_subjects_numbered_by_integers_do_as_well_as_named_ones():
    rng = np.random.default_rng(0)
    subject, time = np.repeat(np.arange(40), 8), np.tile(np.arange(8.0), 40)
    y = (1 + 0.4 * rng.normal(size=40))[subject] * time + rng.normal(size=40)[subject] + 0.3 * rng.normal(size=320)
    held = (time > 4) & (subject % 2 == 0)

    def error(ids):
        post = fastgp.fit({"time": time[~held], "id": ids[~held]}, y[~held])
        return rmse(post.mean({"time": time[held], "id": ids[held]}), y[held]), str(post)

    (numbered, summary), (named, _) = error(subject), error(np.char.add("s", subject.astype(str)))
    assert numbered < 1.05 * named and "id as groups" in summary


def test_a_line_is_carried_beyond_the_data_with_honest_intervals():
    new, covered = np.linspace(2, 4, 9), []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.uniform(1, 2, 30)
        low, high = fastgp.fit(x, 2 * x + 0.3 * rng.normal(size=30)).predict(new).interval()
        truth = 2 * new + 0.3 * rng.normal(size=9)
        covered.append((low <= truth) & (truth <= high))
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize(("unit", "origin"), [(1e-150, 0), (1e150, 0), (30.0, -1000.0)])
def test_the_choice_does_not_depend_on_the_inputs_units_or_origins(unit, origin):
    X, y = steps(np.random.default_rng(1), 100)
    X[:, 0] = np.exp(2 * X[:, 0])
    post, moved = fastgp.fit(X, y), fastgp.fit(unit * X + origin, y)
    assert_close(moved.mean(unit * (X + 0.1) + origin), post.mean(X + 0.1), 1e-3)
    assert_close(unit * moved.gradient(unit * (X + 0.1) + origin).mean, post.gradient(X + 0.1).mean, 1e-2)


def test_the_members_share_one_budget_of_memory():
    X, y = steps(np.random.default_rng(2), 800)
    budget = 5 * 8 * 800 * 1300
    tracemalloc.start()
    fastgp.fit(X, y, max_memory=budget).predict(X[:10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget


def test_members_chosen_on_some_rows_are_fitted_to_all():
    rng = np.random.default_rng(3)
    (X, y), (new, truth) = steps(rng, 1100), steps(rng, 500)
    quick, standard = (fastgp.fit(X, y, effort=effort) for effort in ("quick", "standard"))
    assert rmse(standard.mean(new), truth) < 0.7 * rmse(quick.mean(new), truth)


@pytest.mark.parametrize("as_text", [True, False])
def test_counts_in_a_table_of_factors_do_as_well_as_a_generalised_linear_model(as_text):
    def deviance(mean):
        return 2 * np.sum(rate * np.log(rate / mean) - rate + mean)

    ours = theirs = 0
    for seed in range(4):
        rng, levels = np.random.default_rng(seed), np.indices((4, 4, 4)).reshape(3, -1)
        design = np.column_stack([np.ones(64), *(level[:, None] == np.arange(1, 4) for level in levels)])
        offset = rng.normal(5, 1, 64)
        rate = np.exp(offset - 2 + design[:, 1:] @ rng.normal(0, 0.3, 9))
        counts, slopes = rng.poisson(rate), np.append(-2.0, np.zeros(9))
        for _ in range(20):
            mean = np.exp(offset + design @ slopes)
            slopes += np.linalg.solve(design.T * mean @ design, design.T @ (counts - mean))
        X = {name: np.array(list("wxyz"))[level] for name, level in zip("abc", levels, strict=True)}
        X["a"] = X["a"] if as_text else levels[0]
        ours += deviance(fastgp.fit(X, counts, likelihood="poisson", offset=offset).mean(X, offset=offset))
        theirs += deviance(mean)
    assert ours < theirs + 0.05 * (theirs + 4 * 64)  # a new count's deviance is about 1 more than its mean's


def test_labels_among_many_columns_gain_from_the_wider_search():
    losses = {"quick": 0.0, "standard": 0.0}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1100, 20))
        y = X @ rng.normal(size=20) > rng.normal(size=1100)
        for effort in losses:
            losses[effort] -= fastgp.fit(X[:100], y[:100], effort=effort).log_predictive_density(X[100:], y[100:]).sum()
    assert losses["standard"] < 0.95 * losses["quick"]


@pytest.mark.parametrize("columns", [90, 99, 150])
def test_new_rows_bear_out_the_scores_of_a_linear_model_of_many_columns(columns):
    rng = np.random.default_rng(1)
    X = 1.0 * (rng.random((400, columns)) < 0.3)
    y = 0.17 * X @ rng.normal(size=columns) + 0.3 * rng.normal(size=400)
    post = fastgp.fit(X[:100], y[:100])
    assert rmse(post.loo(corrected=True).mean, y[:100]) == pytest.approx(rmse(post.mean(X[100:]), y[100:]), rel=0.3)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
@pytest.mark.parametrize(
    "model",
    [
        fastgp.GP(k.SE()),
        fastgp.GP(k.Periodic(columns=[0]) + k.Matern52() + k.Linear()),
        fastgp.GP(mean=fastgp.means.Linear()),
        fastgp.GP(k.SE(), noise="varying"),
    ],
    ids=repr,
)
def test_a_named_model_does_not_depend_on_extreme_units(model, unit):
    rng = np.random.default_rng(2)
    X, new = rng.random((60, 2)), rng.random((5, 2))
    y = np.sin(5 * X[:, 0]) + X[:, 1] + 0.3 * X[:, 1] * rng.normal(size=60)
    post, moved = model.fit(X, y), model.fit(unit * X, y)
    assert_close(moved.predict(unit * new).interval(), post.predict(new).interval(), 1e-3)
    assert_close(unit * moved.gradient(unit * new).latent_std, post.gradient(new).latent_std, 1e-2)


def test_a_limit_holds_with_missing_inputs_and_after_a_refit():
    rng = np.random.default_rng(0)
    X = rng.random((120, 3))
    y = np.maximum(np.sin(5 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=120), 0)
    X[rng.random(X.shape) < 0.08] = np.nan
    post = fastgp.fit(X[:100], y[:100])
    assert post.predict(X).interval()[0].min() == post.gp.fit(X, y).predict(X).interval()[0].min() == 0
    assert post.gp.fit(X, y - 1).predict(X).interval()[0].min() < -1


@pytest.mark.parametrize("options", [{}, {"mean": fastgp.Fixed(0.3)}, {"noise": "varying"}], ids=str)
def test_a_refit_is_not_bound_to_what_the_default_chose_on_few_rows(options):
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 0.3, 30), rng.uniform(0, 10, 70))
    y = np.sin(2 * x) + 0.1 * rng.normal(size=100)
    y[50] = -999
    fastgp.fit(x[:30], y[:30], **options).save(file := io.BytesIO())
    first = fastgp.load(file).gp
    assert isinstance(first.kernel, k.Trend)
    assert_close(first.fit(x, y).mean(x), fastgp.fit(x, y, **options).mean(x))
    for kept in first.fit(x, y, effort="quick"), first.replace(kernel=first.kernel).fit(x, y):
        assert isinstance(kept.gp.kernel, k.Trend)
