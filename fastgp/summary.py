"""The text that `print(posterior)` shows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastgp.arrays import Array
from fastgp.parameters import describe

if TYPE_CHECKING:
    from fastgp.posterior import Posterior

MOST_SHOWN = 10


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _relevance(values: Array) -> str:
    ranked = np.argsort(-values, kind="stable")[:MOST_SHOWN]
    rest = f", and {len(values) - MOST_SHOWN} lower" if len(values) > MOST_SHOWN else ""
    return ", ".join(f"x{column}: {values[column]:.2f}" for column in ranked) + rest


def _correlation(matrix: Array) -> str:
    if len(matrix) <= MOST_SHOWN:
        return "\n".join(" ".join(f"{value:5.2f}" for value in row) for row in matrix)
    low, middle, high = np.percentile(matrix[np.triu_indices(len(matrix), 1)], [0, 50, 100])
    return f"from {low:.2f} to {high:.2f}, median {middle:.2f}"


def summary_rows(posterior: Posterior) -> list[tuple[str, str]]:
    gp, data, report = posterior.gp, posterior.data, posterior.report
    missing = "" if data.is_complete else f" ({_counted(data.Y.size - data.count, 'cell')} missing)"
    rows = [("data", f"{_counted(data.n, 'row')}, {_counted(data.d, 'input')}, {_counted(data.m, 'output')}{missing}")]
    rows += [("chosen", choice) for choice in (report.choices if report else ())]
    rows.append(("kernel", repr(gp.kernel).replace(") + ", ")\n+ ")))
    rows += [(name, describe(getattr(gp, name))) for name in ("noise", "mean", "warp") if getattr(gp, name) is not None]
    rows.append(("relevance", _relevance(posterior.relevance())))
    if data.m > 1:
        rows.append(("output correlation", _correlation(posterior.output_correlation())))
    jitter = f", jitter {posterior.jitter:.2g}" if posterior.jitter else ""
    rows.append(("solver", f"{posterior.solver} ({'exact' if posterior.exact else 'approximate'}{jitter})"))
    rows.append(("log likelihood", f"{posterior.log_likelihood:.8g}"))
    rows.append(("fit", str(report) if report else "none: conditioned at the given parameters"))
    return rows


def summarise(posterior: Posterior) -> str:
    rows = summary_rows(posterior)
    indent = max(len(label) for label, _ in rows) + 4
    lines = [f"  {label}".ljust(indent) + text.replace("\n", "\n" + " " * indent) for label, text in rows]
    return "\n".join(["Gaussian process posterior", *lines])
