import os
import pickle
import sqlite3
import warnings
from functools import partial

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import fastgp
from fastgp import fit_many
from fastgp.fitting import trust_region
from fastgp.kernels import SE


def simulate(count, rows=30):
    rng = np.random.default_rng(1)
    inputs = [rng.uniform(size=(rows + index, 2)) for index in range(count)]
    return [(X, np.sin(4 * X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=len(X))) for X in inputs]


def assert_same(posteriors, expected):
    for posterior, other in zip(posteriors, expected, strict=True):
        np.testing.assert_array_equal(posterior.data.Y, other.data.Y)
        np.testing.assert_equal(posterior.gp.parameters, other.gp.parameters)


class Fatal:
    """Ends the process that unpickles it, as the system does to one that runs out of memory."""

    def __reduce__(self):
        return os._exit, (1,)


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 1), ("loky", 2), ("threading", 2), ("multiprocessing", 2)])
def test_results_equal_single_fits_in_order(backend, n_jobs):
    datasets = simulate(8)
    expected = [fastgp.fit(X, y) for X, y in datasets]
    filters, threads = list(warnings.filters), threadpool_info()
    with joblib.parallel_config(backend):
        assert_same(fit_many(iter(datasets), n_jobs=n_jobs), expected)
    assert (warnings.filters, threadpool_info()) == (filters, threads)


def test_a_generator_as_seed_gives_the_same_for_any_n_jobs():
    one, two = (
        fit_many(simulate(3), n_jobs, kernel=SE(), restarts=2, seed=np.random.default_rng(3)) for n_jobs in (1, 2)
    )
    assert_same(one, two)


def test_a_generator_may_refill_its_arrays():
    X, y = simulate(1)[0]

    def refilled():
        buffer = np.empty_like(y)
        for shift in range(6):
            yield X, np.add(y, shift, out=buffer)

    assert [post.data.Y[0, 0] for post in fit_many(refilled(), n_jobs=2)] == [y[0] + shift for shift in range(6)]


def test_results_carry_no_factors():
    ((X, y),) = simulate(1, rows=150)
    (posterior,) = fit_many([(X, y, 0.001)], n_jobs=1)
    assert vars(posterior.conditioned.inner)["_factorisation"] is None
    assert len(pickle.dumps(posterior)) < 150 * 150
    np.testing.assert_allclose(posterior.mean(X), fastgp.fit(X, y, 0.001).mean(X))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_bad_data_set_loses_no_other(n_jobs):
    first, last = simulate(2)
    datasets = [first, (first[0], first[1][:-1]), None, (first[0], (value for value in first[1])), last]
    results = fit_many(datasets, n_jobs, on_error="return")
    assert [type(result) for result in results[1:4]] == [ValueError, TypeError, TypeError]
    assert_same(results[::4], fit_many([first, last], 1))
    with pytest.raises(ValueError, match="data set 1: Y has shape"):
        fit_many(datasets * 5, n_jobs)


def test_a_data_set_that_kills_its_process_loses_no_other():
    datasets = simulate(12)
    results = fit_many([*datasets[:2], (Fatal(), None), *datasets[2:]], n_jobs=2, on_error="return")
    assert isinstance(results.pop(2), MemoryError)
    assert_same(results, fit_many(datasets, 1))


def test_mistakes_in_the_call_are_raised_whatever_on_error_is():
    with pytest.raises(TypeError, match="no option 'kernal'"):
        fit_many(simulate(2), on_error="return", kernal=SE())
    with pytest.raises(TypeError, match="kernel is 'SE'"):
        fit_many(simulate(2), on_error="return", kernel="SE")
    with pytest.raises(ValueError, match="on_error is 'skip'"):
        fit_many([], on_error="skip")
    with pytest.raises(ValueError, match="n_jobs is 0"):
        fit_many([], n_jobs=0)


def test_classifiers_and_warps_come_back_whole():
    ((X, y),) = simulate(1)
    for Y, options in (np.where(y > 0.8, "high", "low"), {}), (np.exp(y), {"warp": "log"}):
        for posterior in fit_many([(X, Y)] * 2, 2, **options) + fit_many([(X, Y)], 1, **options):
            np.testing.assert_allclose(posterior.mean(X), fastgp.fit(X, Y, **options).mean(X), rtol=1e-4)


def test_fits_that_stop_short_give_one_warning(monkeypatch):
    monkeypatch.setattr(trust_region, "minimise", partial(trust_region.minimise, most_steps=1))
    with pytest.warns(fastgp.ConvergenceWarning, match="3 of 3 fits") as caught:
        fit_many(simulate(3), n_jobs=1)
    assert len(caught) == 1


def test_no_data_sets():
    assert fit_many([]) == fit_many(iter([])) == []


def test_the_bar_counts_fits_on_standard_error(capsys):
    fit_many(simulate(3), n_jobs=1, progress=True)
    shown = capsys.readouterr()
    assert shown.out == ""
    assert "1/3" in shown.err


@pytest.mark.parametrize(("rows", "trial", "worthwhile", "sent"), [(30, 60, 0, 0), (30, 0, 0, 3), (1500, 60, 600, 3)])
def test_by_default_workers_start_only_for_long_or_large_work(monkeypatch, rows, trial, worthwhile, sent):
    positions = []

    def record(attempt, numbered, *_):
        positions.extend(position for position, _ in numbered)
        yield from ()

    monkeypatch.setattr("fastgp.batch.stream_past_deaths", record)
    monkeypatch.setattr("fastgp.batch.TRIAL_SECONDS", trial)
    monkeypatch.setattr("fastgp.batch.WORTHWHILE_SECONDS", worthwhile)
    assert len(fit_many(simulate(3, rows))) == 3 - sent
    assert positions == list(range(sent))


def test_workers_take_over_midway_in_order():
    datasets = simulate(2) + [(np.zeros((5000, 1)), np.zeros(3))] + simulate(3)
    results = fit_many(iter(datasets), on_error="return")
    assert isinstance(results.pop(2), ValueError)
    assert_same(results, fit_many(simulate(2) + simulate(3), 1))


def test_a_generator_is_read_on_the_callers_thread():
    database = sqlite3.connect(":memory:")
    X, y = simulate(1, rows=8)[0]
    datasets = ((X, y + database.execute("select ?", [shift]).fetchone()[0]) for shift in range(300))
    found = fit_many(datasets, n_jobs=2, kernel=SE())
    database.close()
    assert [post.data.Y[0, 0] for post in found] == [y[0] + shift for shift in range(300)]


def test_per_value_data_may_come_by_keyword():
    ((X, y),) = simulate(1)
    assert_same(*(fit_many([(X, y, known)], 1) for known in ({"y_var": 0.01}, 0.01)))
