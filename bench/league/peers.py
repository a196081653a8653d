"""The peers, at their defaults and on one thread. Each imports its library only when it runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import norm

from bench.league.default import default
from bench.league.entry import Floats, Split, Task
from bench.league.measure import Contender
from bench.league.scores import LEVELS, Guess

LEAST_PROBABILITY = 1e-3  # a forest's votes can be 0, and its log loss then infinite


def _catboost(task: Task, several: bool) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    if task == "labels":
        return CatBoostClassifier(**quiet)
    return CatBoostRegressor(loss_function="MultiRMSE" if several else "RMSE", **quiet)


def _trees(task: Task, several: bool) -> Any:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    return (ExtraTreesClassifier if task == "labels" else ExtraTreesRegressor)(random_state=0)


def _ridge(task: Task, several: bool) -> Any:
    """With the penalty chosen by cross-validation."""
    from sklearn import linear_model
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    folds = KFold(5, shuffle=True, random_state=0)
    if task == "labels":
        grid = {"C": np.logspace(-3, 3, 7)}
        model = GridSearchCV(linear_model.LogisticRegression(max_iter=1000), grid, cv=folds, scoring="neg_log_loss")
    elif task == "counts":
        model = GridSearchCV(linear_model.PoissonRegressor(max_iter=1000), {"alpha": np.logspace(-4, 1, 6)}, cv=folds)
    else:
        model = linear_model.RidgeCV(np.logspace(-3, 5, 17), alpha_per_target=several)
    return make_pipeline(StandardScaler(), model)


def _inputs(split: Split, native: bool) -> tuple[Any, Any, dict[str, Any]]:
    """CatBoost takes text and gaps as they are. The others get indicator columns and medians."""
    import pandas

    n, X = len(split.X), pandas.concat([pandas.DataFrame(split.X), pandas.DataFrame(split.X_new)], ignore_index=True)
    text = list(X.columns.difference(X.select_dtypes("number").columns))
    if native:
        X = X.fillna(dict.fromkeys(text, ""))
        return X[:n], X[n:], {"cat_features": text}
    X = pandas.get_dummies(X, columns=text, dtype=float)
    X = X.fillna(X[:n].median()).to_numpy(float)
    return X[:n], X[n:], {}


def _tabular(make: Callable[[Task, bool], Any], split: Split, task: Task) -> Guess:
    X, X_new, options = _inputs(split, native=make is _catboost)
    if task == "labels":
        model = make(task, False).fit(X, np.asarray(split.Y), **options)
        chances = model.predict_proba(X_new)
        given = (chances * (np.asarray(split.Y_new)[:, None] == model.classes_)).sum(axis=1)
        return Guess(model.classes_[chances.argmax(axis=1)], np.log(np.maximum(given, LEAST_PROBABILITY)))

    def predicted(rows: Any, Y: Floats) -> Floats:
        return make(task, Y.ndim == 2).fit(X[rows], Y[rows], **options).predict(X_new)

    Y = np.asarray(split.Y, float)
    if Y.ndim == 1:
        return Guess(predicted(slice(None), Y))
    if not np.isnan(Y).any():  # standardised, so that no output rules the shared trees
        return Guess(Y.mean(axis=0) + Y.std(axis=0) * predicted(slice(None), (Y - Y.mean(axis=0)) / Y.std(axis=0)))
    point = np.array(split.Y_new, float)
    for output in np.flatnonzero(~np.isnan(point).all(axis=0)):
        point[:, output] = predicted(~np.isnan(Y[:, output]), Y[:, output])
    return Guess(point)


def _forecaster(name: str, split: Split, task: Task) -> Guess:
    from statsforecast import models

    model = getattr(models, name)(season_length=split.season)
    found = model.forecast(np.array(split.Y, float), len(split.Y_new), level=list(LEVELS))
    intervals = {level: (np.asarray(found[f"lo-{level}"]), np.asarray(found[f"hi-{level}"])) for level in LEVELS}
    std = (intervals[95][1] - intervals[95][0]) / (2 * norm.ppf(0.975))
    return Guess(found["mean"], norm.logpdf(split.Y_new, found["mean"], std), intervals)


def _kriging(split: Split, task: Task) -> Guess:
    from smt.surrogate_models import KRG

    model = KRG(print_global=False)
    model.set_training_values(split.X, split.Y)
    model.train()
    return Guess(model.predict_values(split.X_new)[:, 0])


def _botorch(split: Split, task: Task) -> Guess:
    """The codes' inputs already lie in the unit cube, as it expects."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(0)
    model = SingleTaskGP(torch.tensor(split.X), torch.tensor(split.Y)[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return Guess(model.posterior(torch.tensor(split.X_new)).mean.detach().numpy()[:, 0])


def _without_gaps(drop: bool, split: Split, task: Task) -> Guess:
    """fastgp on inputs filled with their means, or one more category. With `drop`, it learns from whole rows only.

    Where fewer than ten are whole, it takes the ten that lack least.
    """
    fills = dict.fromkeys(split.X.columns, "(none)") | split.X.mean(numeric_only=True).to_dict()
    lacking = split.X.isna().sum(axis=1).to_numpy()
    kept = lacking <= (np.sort(lacking)[9] if drop else np.inf)
    whole = replace(split, X=split.X.fillna(fills)[kept], Y=split.Y[kept], X_new=split.X_new.fillna(fills))
    return default(whole, task, {})


TABULAR: dict[str, Contender] = {
    "CatBoost": partial(_tabular, _catboost),
    "trees": partial(_tabular, _trees),
    "ridge": partial(_tabular, _ridge),
}
FORECASTERS: dict[str, Contender] = {name: partial(_forecaster, name) for name in ("AutoETS", "AutoARIMA")}
WORKAROUNDS: dict[str, Contender] = {
    "mean fill": partial(_without_gaps, False),
    "dropped rows": partial(_without_gaps, True),
}
EMULATORS: dict[str, Contender] = {"SMT": _kriging, "BoTorch": _botorch}
PEERS = TABULAR | FORECASTERS | WORKAROUNDS | EMULATORS
