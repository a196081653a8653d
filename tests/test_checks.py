"""Scores of predictions, and the findings of `post.checks()`."""

import json

import numpy as np
import pytest
from test_noise import even, uneven

import fastgp
from fastgp import kernels as k
from fastgp.cli.main import main
from fastgp.posterior import held_out
from fastgp.solvers import choice


def only(post, words):
    (finding,) = post.checks()
    assert words in finding and ": " in finding and finding.endswith(".")
    assert finding in " ".join(str(post).split())


def test_a_skewed_output_has_no_pattern_in_its_errors():
    for rng in map(np.random.default_rng, range(4)):
        X, y = even(rng, 300, noise=0.8)
        assert fastgp.fit(X, np.exp(y)).checks() == []


def test_scores_of_numbers(rng):
    X, y = even(rng, 100)
    prediction, y = fastgp.fit(X[:50], y[:50]).predict(X[50:]), y[50:]
    error, (low, high) = y - prediction.mean, prediction.interval()
    expected = {"count": 50, "r2": 1 - np.mean(error**2) / y.var(), "rmse": np.sqrt(np.mean(error**2))}
    expected |= {"mae": np.abs(error).mean(), "nlpd": -prediction.log_density(y).mean()}
    assert prediction.scores(y) == pytest.approx(expected | {"coverage_95": np.mean((low <= y) & (y <= high))})
    assert prediction.scores(np.where(np.arange(50) < 5, np.nan, y))["count"] == 45
    with pytest.raises(ValueError, match="Y has shape"):
        prediction.scores(y[1:])


@pytest.mark.parametrize("edges", [[0.5], [0, 1]], ids=["two", "three"])
def test_scores_of_classes(edges, rng):
    X, y = even(rng, 120, noise=0.3)
    labels = np.array(["a", "b", "c"])[np.digitize(y, edges)]
    prediction, labels = fastgp.fit(X[:60], labels[:60]).predict(X[60:]), labels[60:]
    expected = {"accuracy": np.mean(prediction.label == labels), "log_loss": -prediction.log_density(labels).mean()}
    assert prediction.scores(labels) == pytest.approx(expected | {"count": 60})


def test_scores_of_several_outputs_are_arrays(rng):
    X, y = even(rng, 50)
    Y = {"size": y, "is_big": y > 0.5}
    found = fastgp.fit(X, Y).predict(X).scores(Y)
    assert (
        found["r2"][0] > 0.9 and found["accuracy"][1] > 0.9 and np.isnan([found["r2"][1], found["accuracy"][0]]).all()
    )


@pytest.mark.parametrize(("n", "d"), [(30, 1), (120, 3)])
@pytest.mark.parametrize("kernel", [None, k.Matern52()], ids=["default", "named"])
def test_clean_fits_seldom_have_a_finding(kernel, n, d):
    posts = (fastgp.fit(*even(np.random.default_rng(seed), n, d, 0.2), kernel=kernel) for seed in range(50))
    assert sum(bool(post.checks()) for post in posts) <= 1


@pytest.mark.parametrize("as_labels", [False, True])
def test_no_better_than_the_mean(as_labels, rng):
    y = rng.normal(size=150)
    only(fastgp.fit(rng.uniform(size=(150, 2)), y > 0 if as_labels else y), "no better than the mean")


def test_some_duplicated_rows(rng):
    X, y = even(rng, 100)
    rows = np.r_[:100, :12]
    assert any("12 rows duplicate" in finding for finding in fastgp.fit(X[rows], y[rows]).checks())


def test_rounded_replicates_are_not_duplicates(rng):
    x = np.repeat(np.arange(10.0), 12)
    assert fastgp.fit(x, np.round(3 * np.sin(x) + rng.normal(size=120))).checks() == []


def test_a_row_counter_in_a_table_sorted_by_its_output(rng):
    X, y = even(rng, 80, noise=0.5)
    order = np.argsort(y)
    post = fastgp.fit({"id": np.arange(501, 581), "x": X[order, 0]}, y[order])
    assert any("id is a row counter" in finding for finding in post.checks())


def test_structure_that_the_kernel_missed(rng):
    x = rng.uniform(size=150)
    y = 3 * x + np.sin(20 * x) + 0.2 * rng.normal(size=150)
    only(fastgp.fit({"depth": x}, y, kernel=k.Linear()), "pattern along depth")


def test_noise_that_varies_under_a_named_kernel(rng):
    post = fastgp.fit(*uneven(rng, 200), kernel=k.SE())
    assert any("noise='varying'" in finding for finding in post.checks())


def test_rows_that_share_a_subject(rng):
    subject, x = np.repeat(np.arange(15), 8), rng.uniform(size=120)
    y = 4 * x + rng.normal(size=15)[subject] + 0.3 * rng.normal(size=120)
    only(fastgp.fit({"patient": [f"p{s}" for s in subject], "x": x}, y), "share their patient")
    only(fastgp.fit(x, y), "Consecutive rows")


def test_neighbours_in_time(rng):
    days = np.datetime64("2020-01-01") + np.arange(90)
    only(fastgp.fit({"day": days}, np.sin(np.arange(90) / 9) + 0.1 * rng.normal(size=90)), "flatter forecasts")


def test_many_rows_are_scored_by_a_sample_that_the_model_has_not_seen(rng, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_ROWS", 300)
    monkeypatch.setattr(held_out, "SAMPLE", 100)
    X, y = even(rng, 500)
    post = fastgp.GP(k.Matern12(0.01, 1.0), noise=1e-6).condition(X, y)  # which knows its training values, and no more
    assert post.held_out_scores[0]["count"] == 100 and post.held_out_scores[0]["rmse"] > 0.3
    assert "held-out sample" in str(post)
    monkeypatch.setattr(held_out, "SAMPLE", 200)
    found = fastgp.fit(*uneven(rng, 1000), noise="varying", kernel=k.SE())
    assert found.predict([0.9]).std > 5 * found.predict([0.1]).std


def test_the_command_line_gives_the_same_scores_and_findings(rng, tmp_path, monkeypatch, capsys):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    x, y = uneven(rng, 200)
    np.savetxt("t.csv", np.column_stack([x, y]), delimiter=",", header="x,y", comments="")

    def run(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    assert "--noise varying" in run("fit t.csv --outputs y --kernel se -o model")
    facts, post = (
        json.loads(run("fit t.csv --outputs y --kernel se --noise varying -o model --json")),
        fastgp.load("model"),
    )
    assert facts["checks"] == [] and facts["leave_one_out"]["y"] == pytest.approx(post.loo(corrected=True).scores(y))
    assert json.loads(run("evaluate model t.csv --json"))["y"] == pytest.approx(post.predict(x).scores(y))


@pytest.mark.parametrize("is_exact", [True, False])
def test_a_held_out_sample_is_solved_as_its_posterior_is(monkeypatch, is_exact):
    monkeypatch.setattr(held_out, "MOST_ROWS", 300)
    monkeypatch.setattr(held_out, "SAMPLE", 200)
    monkeypatch.setattr(choice, "EXACT_POSTERIOR", (2000 if is_exact else 700) ** 3)
    rng = np.random.default_rng(0)
    X = rng.random((700, 2))
    post = fastgp.GP(fastgp.kernels.SE(lengthscale=0.3), noise=0.01).condition(X, np.sin(5 * X[:, 0]))
    seen, rebuilt = [], fastgp.Posterior.rebuilt
    monkeypatch.setattr(fastgp.Posterior, "rebuilt", lambda *given: seen.append(rebuilt(*given)) or seen[-1])
    assert post.held_out_scores[0]["rmse"] < 0.05
    assert [one.exact for one in (post, *seen)] == [is_exact, is_exact]
