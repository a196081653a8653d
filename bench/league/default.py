"""The contender that the league is for."""

from typing import Any

import fastgp
from bench.league.entry import Split, Task
from bench.league.scores import LEVELS, Guess


def fit(split: Split, policy: dict[str, Any]) -> fastgp.Posterior:
    """The league's only call of `fastgp.fit`. `policy` holds the fields of the search policy to override."""
    if policy:
        raise SystemExit("--policy: this version of fastgp has no search policy to override")
    return fastgp.fit(split.X, split.Y, **split.fit_options)


def default(split: Split, task: Task, policy: dict[str, Any]) -> Guess:
    pred = fit(split, policy).predict(split.X_new, **split.predict_options)
    if task == "labels":
        return Guess(pred.label, pred.log_density(split.Y_new))
    return Guess(pred.mean, pred.log_density(split.Y_new), {level: pred.interval(level / 100) for level in LEVELS})
