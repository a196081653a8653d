"""`fastgp show`."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from typing import Any

from fastgp.cli.console import aligned, in_options, report
from fastgp.cli.models import Models
from fastgp.cli.roles import Roles
from fastgp.lowering.model import NotJointlyNormal
from fastgp.posterior.base import Posterior


def run(given: Namespace) -> int:
    models = Models(given.model)
    if models.index is None and given.group is not None:
        raise ValueError(f"--group needs a folder from `fastgp fit --by`, but {given.model} is one model")
    if models.index is None or given.group is not None:
        posterior = models[given.group]
        report(given.json, facts_of(posterior) if given.json else {}, in_options(str(posterior)))
        return 0
    index, roles = models.index, models.roles
    fitted = {str(group): _brief(models[group]) | {"file": index.files[str(group)]} for group in models.groups}
    lacking = {group: models.lack(group) for group in index.files | index.failures if group not in fitted}
    facts = {"by": roles.by, "inputs": roles.inputs, "outputs": list(roles.outputs), "groups": fitted}
    lines = [f"Models of {', '.join(roles.outputs)} from {', '.join(roles.inputs)}", aligned(str(roles.by), fitted)]
    lines += [f"No model for {group!r}: {why}" for group, why in lacking.items()]
    report(given.json, facts | {"without_model": lacking}, "\n".join(lines))
    return 0


def _brief(posterior: Posterior) -> dict[str, Any]:
    return {
        "rows": posterior.data.n,
        "log_likelihood": posterior.log_likelihood,
        "converged": bool(posterior.converged),
    }


def facts_of(posterior: Posterior) -> dict[str, Any]:
    roles, correlation = Roles.of(posterior), None
    with suppress(NotJointlyNormal):
        correlation = posterior.output_correlation()
    return _brief(posterior) | {
        "inputs": roles.inputs,
        "outputs": list(roles.outputs),
        "classes": roles.classes or None,
        "kernel": repr(posterior.gp.kernel),
        "parameters": posterior.gp.parameters,
        "relevance": dict(zip(roles.inputs, posterior.relevance(), strict=True)),
        "output_correlation": correlation,
        "solver": posterior.solver,
        "exact": posterior.exact,
        "checks": list(map(in_options, posterior.checks())),
    }
