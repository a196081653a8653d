"""Correlated outputs: filling gaps, the default against separate fits, ICM fits, grids and many gaps."""

from collections.abc import Callable
from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Target, Work, at_least, at_most, faster, load, memory_under, smse
from fastgp import kernels as k
from fastgp.arrays import Array, evenly_spaced

INPUT_COLUMNS = {"jura": 2, "fx2007": 1, "eeg": 1, "weather": 1}
OUTPUT_COLUMNS = {"slump": 3, "enb": 2, "sarcos_4449": 7, "scm20d": 16}
NAMED: dict[str, Callable[[], Any]] = {
    "jura": lambda: fastgp.Autoregressive(warp="log"),
    "eeg": fastgp.Autoregressive,
}


def _with_gaps(name: str) -> tuple[Array, Array, Callable[[Array], dict[str, float]]]:
    """X, Y, and a function that scores a filled-in Y on the hidden cells."""
    train, test, d = load(f"{name}_train"), load(f"{name}_test"), INPUT_COLUMNS[name]
    X, Y = np.split(train.to_numpy(float), [d], axis=1)
    rows = fastgp.sqdist(test.to_numpy(float)[:, :d], X).argmin(axis=1)
    hidden = [list(train.columns[d:]).index(column) for column in test.columns[d:]]
    truth = test.to_numpy(float)[:, d:]

    def score(filled: Array) -> dict[str, float]:
        errors = filled[rows][:, hidden] - truth
        if name == "jura":
            return {"MAE": float(np.abs(errors).mean())}
        squares, baseline = np.nanmean(errors**2, axis=0), np.nanmean(Y[:, hidden], axis=0) - truth
        scores = {"SMSE": float(np.mean(squares / np.nanmean(baseline**2, axis=0)))}
        return scores | (
            {"over test variance": float(np.mean(squares / np.nanvar(truth, axis=0)))} if name == "eeg" else {}
        )

    return X, Y, score


def imputed(make_model: Callable[[str], Any]) -> Callable[[str], Work]:
    def set_up(name: str) -> Work:
        X, Y, score = _with_gaps(name)
        return Work(lambda: make_model(name).fit(X, Y).impute().median, score)

    return set_up


def imputed_alone(name: str) -> Work:
    X, Y, score = _with_gaps(name)
    return Work(lambda: np.column_stack([fastgp.fit(X, y).impute().mean for y in Y.T]), score)


def icm_with_fastgp(name: str) -> Work:
    X, Y, score = _with_gaps(name)
    return Work(lambda: fastgp.fit(X, Y, kernel=k.ICM(k.Matern52(), rank=2)), lambda post: score(post.impute().mean))


def icm_with_gpy(name: str) -> Work:
    import GPy

    X, Y, score = _with_gaps(name)
    (n, m), d, seen = Y.shape, X.shape[1], ~np.isnan(Y)
    mean, std, X = np.nanmean(Y, axis=0), np.nanstd(Y, axis=0), (X - X.mean(axis=0)) / X.std(axis=0)

    def run() -> Any:
        np.random.seed(0)  # GPy draws W from the global state
        kernel = GPy.util.multioutput.ICM(d, m, GPy.kern.Matern52(d, ARD=True), W_rank=2)
        values = [((Y - mean) / std)[seen[:, j], j, None] for j in range(m)]
        model = GPy.models.GPCoregionalizedRegression([X[seen[:, j]] for j in range(m)], values, kernel=kernel)
        model.optimize(max_iters=300)
        return model

    def judge(model: Any) -> dict[str, float]:
        columns = [model.predict_noiseless(np.column_stack([X, np.full(n, j)]))[0] for j in range(m)]
        return score(mean + std * np.hstack(columns))

    return Work(run, judge)


def on_held_out_rows(fit: Callable[[Array, Array], Callable[[Array], Array]]) -> Callable[[str], Work]:
    def set_up(name: str) -> Work:
        X, Y = np.split(load(name).to_numpy(float), [-OUTPUT_COLUMNS[name]], axis=1)
        test = np.arange(len(X)) % 5 == 4
        train = np.flatnonzero(~test)[evenly_spaced(int(np.sum(~test)), 1000)]
        return Work(lambda: fit(X[train], Y[train]), lambda mean: {"SMSE": smse(mean(X[test]), Y[test], Y[train])})

    return set_up


def _separately(X: Array, Y: Array) -> Callable[[Array], Array]:
    fits = [fastgp.fit(X, y) for y in Y.T]
    return lambda Z: np.column_stack([posterior.mean(Z) for posterior in fits])


def schools() -> Work:
    """A quarter of each school's pupils is held out."""
    frame = load("school")
    test = frame.groupby("school").sample(frac=0.25, random_state=0)
    train, inputs = frame.drop(test.index), frame.columns.drop(["school", "score"])
    X, Y, ids = fastgp.from_long(train[inputs].to_numpy(float), train["school"], train["score"])
    shared = {"noise": np.nanvar(Y) / 2, "mean": np.nanmean(Y)}  # numbers, so that all schools share them
    gp = fastgp.GP(k.LatentOutputs(k.SE(), dimensions=1), solver="inducing", **shared)

    def judge(posterior: fastgp.Posterior) -> dict[str, float]:
        found = posterior.mean(test[inputs].to_numpy(float))[np.arange(len(test)), np.searchsorted(ids, test["school"])]
        return {"variance explained": 1 - float(np.mean((found - test["score"]) ** 2) / np.var(test["score"]))}

    return Work(lambda: gp.fit(X, Y), judge)


def era(work: str) -> Work:
    X, Y = np.split(load("era_interim_jan").to_numpy(float), [2], axis=1)
    X, Y = X.copy(), Y.copy()
    if work == "fit":
        return Work(lambda: fastgp.fit(X, Y), lambda post: {"exact": float(post.exact)})
    kernel = k.ICM(k.Matern52(10.0, columns=0) * k.Matern52(10.0, columns=1), np.cov(Y.T))
    gp = fastgp.GP(kernel, 0.01 * Y.var(axis=0), Y.mean(axis=0))
    return Work(lambda: gp.log_likelihood_and_gradient(X, Y), lambda result: None)


def dense_3000(work: str) -> Work:
    X = np.random.default_rng(0).random((3000, 2))
    gp = fastgp.GP(k.Matern52([0.1, 0.1]), 0.1)
    return Work(lambda: gp.log_likelihood_and_gradient(X, np.sin(9 * X[:, 0])), lambda result: None)


def many_gaps(n: int) -> Work:
    """Four shared functions and one of each output's own, with noise of std 0.3."""
    rng = np.random.default_rng(0)
    X = rng.random((n, 3))
    root = np.linalg.cholesky(k.Matern52([0.3, 0.5, 1.0])(X) + 1e-8 * np.eye(n))
    F = root @ (rng.normal(size=(n, 4)) @ rng.normal(size=(4, 50)) + 0.3 * rng.normal(size=(n, 50)))
    missing = rng.random(F.shape) < 0.3
    Y = np.where(missing, np.nan, F + 0.3 * rng.normal(size=F.shape))

    def judge(posterior: fastgp.Posterior) -> dict[str, float]:
        means = [
            posterior.gp.replace(solver=solver).condition(X[:200], Y[:200]).mean(X)
            for solver in ("conjugate_gradients", "dense")
        ]
        error = float(np.sqrt(np.mean((posterior.mean(X) - F)[missing] ** 2)))
        return {"RMSE in the gaps": error, "from exact, on 200 rows": float(np.abs(means[0] - means[1]).max())}

    return Work(lambda: fastgp.fit(X, Y), judge)


AS_GOOD = Target(
    "SMSE within 3% of separate fits",
    lambda ours, others: all(ours.scores["SMSE"] <= 1.03 * other.scores["SMSE"] for other in others.values()),
)

TABLES = [
    Table(
        "Default fit, then impute()",
        {"fastgp": imputed(lambda name: fastgp.GP()), "separate fits": imputed_alone},
        [
            Case("jura, Cd", {"name": "jura"}, [at_most("MAE", 0.48)], quick=True),
            Case("fx2007", {"name": "fx2007"}, [at_most("SMSE", 0.06)]),
            Case("eeg", {"name": "eeg"}, [at_most("SMSE", 0.30)]),
            Case("weather", {"name": "weather"}, [at_most("SMSE", 0.09)], limit=120),
        ],
        "Separate fits are fastgp's default on each output alone. SMSE is relative to the training mean's error.",
    ),
    Table(
        "Autoregressive, then impute()",
        {"fastgp": imputed(lambda name: NAMED[name]())},
        [
            Case("jura, Cd, on logarithms", {"name": "jura"}, [at_most("MAE", 0.40)]),
            Case("eeg", {"name": "eeg"}, [at_most("over test variance", 0.26)]),
        ],
    ),
    Table(
        "LatentOutputs",
        {"fastgp": schools},
        [Case("school, 139 outputs", {}, [at_least("variance explained", 0.36)], limit=120)],
    ),
    Table(
        "Default fit against separate fits",
        {
            "fastgp": on_held_out_rows(lambda X, Y: fastgp.fit(X, Y).mean),
            "separate fits": on_held_out_rows(_separately),
        },
        [Case(name, {"name": name}, [AS_GOOD], quick=name == "slump", limit=90) for name in OUTPUT_COLUMNS],
        "Every fifth row is held out, and at most 1000 rows are fitted.",
    ),
    Table(
        "Rank-2 ICM fit with gaps",
        {"fastgp": icm_with_fastgp, "GPy": icm_with_gpy},
        [
            Case(name, {"name": name}, [faster(ratio)], limit=120)
            for name, ratio in (("jura", 10), ("fx2007", 20), ("eeg", 20))
        ],
        "Both use Matérn 5/2. GPy gets standardised data and stops after at most 300 steps.",
    ),
    Table(
        "A grid of 1.04 million values (era_interim_jan)",
        {"fastgp": era, "dense, 3000 rows": dense_3000},
        [
            Case("likelihood and gradient", {"work": "gradient"}, [faster(1)]),
            Case("default fit", {"work": "fit"}, [memory_under(1e9)], skip=("dense, 3000 rows",), limit=120),
        ],
    ),
    Table(
        "50 outputs with 30% missing",
        {"fastgp": many_gaps},
        [Case("2000 rows", {"n": 2000}, [memory_under(2e9), at_most("from exact, on 200 rows", 1e-6)], limit=240)],
    ),
]
