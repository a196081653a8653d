"""The contender that the league is for."""

from typing import Any

import fastgp
from bench.league.entry import Split, Task
from bench.league.scores import LEVELS, Guess


def _inputs(split: Split, X: Any) -> Any:
    return X.drop(columns=list(split.in_options)) if split.in_options else X


def fit(split: Split, policy: dict[str, Any]) -> fastgp.Posterior:
    """The league's only call of `fastgp.fit`. `policy` holds the fields of the search policy to override."""
    for name, value in policy.items():
        from fastgp.selection.policy import POLICY

        getattr(POLICY, name)  # an unknown name is an error
        object.__setattr__(POLICY, name, value)
    return fastgp.fit(_inputs(split, split.X), split.Y, **split.fit_options)


def default(split: Split, task: Task, policy: dict[str, Any]) -> Guess:
    pred = fit(split, policy).predict(_inputs(split, split.X_new), **split.predict_options)
    if task == "labels":
        return Guess(pred.label, pred.log_density(split.Y_new))
    point = pred.mean if split.censored is None else pred.median  # the mean lies mostly in what no one saw
    density = pred.log_density(split.Y_new, split.censored)
    return Guess(point, density, {level: pred.interval(level / 100) for level in LEVELS})
