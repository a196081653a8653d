"""Many small fits at once, and the command line from start to finish."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Target, Work, at_most, faster
from fastgp.arrays import Array
from fastgp.cli.timing import simulate

INPUTS, HELD_OUT, SCORED = 3, 40, 50


def small_problems(count: int) -> tuple[list[tuple[Array, Array]], Any]:
    """Data sets of 40 to 160 rows, and a judge of the models fitted to them."""
    sizes = np.random.default_rng(0).integers(40, 161, count)
    problems = [simulate(size + HELD_OUT, INPUTS, seed=seed) for seed, size in enumerate(sizes)]

    def judge(models: list[Any]) -> dict[str, float]:
        errors = []
        for model, (X, y) in zip(models[:SCORED], problems, strict=False):
            predicted = model.predict(X[:HELD_OUT])
            errors.append((predicted if isinstance(predicted, np.ndarray) else predicted.mean) - y[:HELD_OUT])
        return {"RMSE": float(np.sqrt(np.mean(np.square(errors))))}

    return [(X[HELD_OUT:], y[HELD_OUT:]) for X, y in problems], judge


def stop_workers() -> None:
    """So that every timed run pays for starting them."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown()


def with_fastgp(count: int) -> Work:
    datasets, judge = small_problems(count)
    stop_workers()  # which imports joblib, as the peers have before their clocks start

    def run() -> list[fastgp.Posterior]:
        posteriors = fastgp.fit_many(datasets, effort="quick", progress=False)
        stop_workers()
        return posteriors

    return Work(run, judge)


def with_fastgp_on_a_tenth(count: int) -> Work:
    return with_fastgp(count // 10)


def sklearn_fit(X: Array, y: Array) -> Any:
    import warnings

    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.Matern(np.ones(X.shape[1]), nu=2.5) + kernels.WhiteKernel(0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)


def with_sklearn_loop(count: int) -> Work:
    from threadpoolctl import threadpool_limits

    datasets, judge = small_problems(count)
    sklearn_fit(*datasets[0])
    threadpool_limits(1)  # its best setting on matrices this small
    return Work(lambda: [sklearn_fit(X, y) for X, y in datasets], judge)


def with_sklearn_on_joblib(count: int) -> Work:
    from joblib import Parallel, delayed

    datasets, judge = small_problems(count)

    def run() -> list[Any]:
        models = Parallel(-1)(delayed(sklearn_fit)(X, y) for X, y in datasets)
        stop_workers()
        return models

    return Work(run, judge)


SCRIPT = """
import sys, joblib, pandas
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
inputs = [f"x{column}" for column in range(int(sys.argv[2]))]
if sys.argv[1] == "fit":
    table = pandas.read_csv("train.csv")
    kernel = 1.0 * kernels.Matern([1.0] * len(inputs), nu=2.5) + kernels.WhiteKernel(0.1)
    joblib.dump(GaussianProcessRegressor(kernel, normalize_y=True).fit(table[inputs], table["y"]), "model")
else:
    model = joblib.load("model")
    for index, table in enumerate(pandas.read_csv("new.csv", chunksize=10_000)):
        table["y_mean"], table["y_std"] = model.predict(table[inputs], return_std=True)
        table.to_csv("out.csv", mode="a" if index else "w", header=not index, index=False)
"""
# A child's peak memory starts from its parent's, so a small process stands between the benchmark and the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
"""


def on_files(fit: list[str], predict: list[str], train: int, new: int, inputs: int) -> Work:
    """Times the fit if there are no `new` rows, and otherwise the prediction."""
    import pyarrow as pa
    from pyarrow.csv import write_csv

    folder = tempfile.TemporaryDirectory()
    X, y = simulate(train + new, inputs)
    table = pa.table({**{f"x{column}": X[:, column].round(5) for column in range(inputs)}, "y": y.round(5)})
    write_csv(table[:train], Path(folder.name, "train.csv"))
    write_csv(table[train:], Path(folder.name, "new.csv"))

    def launch(words: list[str]) -> dict[str, float]:
        command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *words]
        return {"peak MB": float(subprocess.check_output(command, cwd=folder.name))}

    if new:
        launch(fit)
    return Work(lambda: launch(predict if new else fit))


def with_command(train: int, new: int, inputs: int = INPUTS) -> Work:
    fit, predict = "fit train.csv --outputs y --effort quick -o model", "predict model new.csv -o out.csv"
    return on_files(["-m", "fastgp", *fit.split()], ["-m", "fastgp", *predict.split()], train, new, inputs)


def with_script(train: int, new: int, inputs: int = INPUTS) -> Work:
    return on_files(["-c", SCRIPT, "fit", str(inputs)], ["-c", SCRIPT, "predict", str(inputs)], train, new, inputs)


TABLES = [
    Table(
        "Many small quick fits",
        {"fastgp": with_fastgp, "scikit-learn": with_sklearn_loop, "scikit-learn on joblib": with_sklearn_on_joblib},
        [
            Case("50 fits", {"count": 50}, quick=True),
            Case("1000 fits", {"count": 1000}, [faster(15, than="scikit-learn on joblib")], limit=120),
        ],
        "Each has 40 to 160 rows and 3 inputs. Times include starting and stopping any worker processes.",
    ),
    Table(
        "Ten times as many fits",
        {"fastgp": with_fastgp, "a tenth of them": with_fastgp_on_a_tenth},
        [
            Case(
                "10,000 fits",
                {"count": 10_000},
                [
                    Target(
                        "at most 10× a tenth", lambda ours, rest: ours.seconds <= 10 * rest["a tenth of them"].seconds
                    )
                ],
                limit=120,
            )
        ],
    ),
    Table(
        "The command line",
        {"fastgp": with_command, "pandas and scikit-learn": with_script},
        [
            Case("fit 200 rows", {"train": 200, "new": 0}, quick=True),
            Case("fit 2000 rows", {"train": 2000, "new": 0}),
            Case("predict 200 rows from 200", {"train": 200, "new": 200}, quick=True),
            Case("predict 20,000 rows of 300 inputs from 100", {"train": 100, "new": 20_000, "inputs": 300}),
            Case("predict 10⁷ rows from 200", {"train": 200, "new": 10**7}, [at_most("peak MB", 500)], limit=180),
        ],
        "From the shell to the finished file, on CSV. fastgp's quick fit also prints its summary and scores.",
    ),
]
