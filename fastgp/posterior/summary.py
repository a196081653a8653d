"""What `print(posterior)` and a notebook show."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.tables import Column
from fastgp.lowering.model import NotJointlyNormal

if TYPE_CHECKING:
    from fastgp.posterior.base import Posterior

TITLE = "Gaussian process posterior"
MOST_SHOWN = 10


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """On one line, and with nothing from a file that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _names(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_SHOWN]) + (f", and {len(names) - MOST_SHOWN} more" if len(names) > MOST_SHOWN else "")


def _described(name: str, column: Column) -> str:
    if column.kind == "category":
        return f"{name} ({len(column.categories)} categories)" if column.categories else f"{name} (categories)"
    return name if column.kind == "number" else f"{name} (days)"


def _relevance(values: Array, names: Sequence[str]) -> str:
    ranked = np.argsort(-values, kind="stable")[:MOST_SHOWN]
    rest = f", and {len(values) - MOST_SHOWN} lower" if len(values) > MOST_SHOWN else ""
    return ", ".join(f"{names[column]}: {values[column]:.2f}" for column in ranked) + rest


def _correlation(matrix: Array, names: Sequence[str]) -> str:
    if len(matrix) <= MOST_SHOWN:
        return "\n".join(
            " ".join(f"{value:5.2f}" for value in row) + f"  {name}" for row, name in zip(matrix, names, strict=False)
        )
    low, middle, high = np.percentile(matrix[np.triu_indices(len(matrix), 1)], [0, 50, 100])
    return f"from {low:.2f} to {high:.2f}, median {middle:.2f}"


def _scores(scores: list[dict[str, float]], names: Sequence[str]) -> str:
    lines = [", ".join(f"{kind} {value:.3g}" for kind, value in own.items() if kind != "count") for own in scores]
    if len(lines) == 1:
        return lines[0]
    rest = [f"and {len(lines) - MOST_SHOWN} more outputs"] * (len(lines) > MOST_SHOWN)
    return "\n".join([f"{name}: {line}" for name, line in zip(names[:MOST_SHOWN], lines, strict=False)] + rest)


def summary_rows(posterior: Posterior[Any]) -> list[tuple[str, str]]:
    gp, data, report = posterior.gp, posterior.data, posterior.report
    aside = len(report.set_aside) if report else 0
    gaps = {"missing": data.Y.size - data.count - aside, "set aside": aside}
    missing = "".join(f" ({_counted(count, 'cell')} {state})" for state, count in gaps.items() if count)
    rows = [("data", f"{_counted(data.n, 'row')}, {_counted(data.d, 'input')}, {_counted(data.m, 'output')}{missing}")]
    inputs, outputs = ([printable(name) for name in names] for names in (data.input_names, data.output_names))
    if data.columns:
        rows.append(("inputs", _names(list(map(_described, inputs, data.columns)))))
    if data.lacks_inputs:
        counts, effects = np.isnan(data.X).sum(axis=0), gp.filler.effect.any(axis=1)
        notes = [
            f"{inputs[c]} ({_counted(counts[c], 'row')}{', informative' if effects[c] else ''})"
            for c in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        ]
        rows.append(("missing inputs", _names(notes)))
    if data.named_outputs:
        rows.append(("outputs", _names(outputs)))
    rows += [("chosen", choice) for choice in (report.choices if report else ())]
    if len(members := posterior.members) == 1:
        rows += gp.described()
    for position, (weight, member) in enumerate(members if len(members) > 1 else (), 1):
        rows.append((f"member {position}", f"weight {weight:.2f}"))
        rows += [(f"  {label}", text) for label, text in member.gp.described()]
    if report and report.noise:
        rows.append(("noise profile", report.noise.described(inputs)))
    rows.append(("relevance", _relevance(posterior.relevance(), inputs)))
    if data.m > 1:
        with suppress(NotJointlyNormal):
            rows.append(("output correlation", _correlation(posterior.output_correlation(), outputs)))
    jitter = f", jitter {posterior.jitter:.2g}" if posterior.jitter else ""
    rows.append(("solver", f"{posterior.solver} ({'exact' if posterior.exact else 'approximate'}{jitter})"))
    rows.append(("log likelihood", f"{posterior.log_likelihood:.8g}"))
    rows.append(("fit", str(report) if report else "none: conditioned at the given parameters"))
    if scores := posterior.held_out_scores:
        rows.append(("held-out sample" if posterior.held_out.is_sample else "held out", _scores(scores, outputs)))
    return rows + [("check", textwrap.fill(printable(finding), 96)) for finding in posterior.checks()]


def summarise(posterior: Posterior[Any]) -> str:
    rows = summary_rows(posterior)
    indent = max(len(label) for label, _ in rows) + 4
    lines = [f"  {label}".ljust(indent) + text.replace("\n", "\n" + " " * indent) for label, text in rows]
    return "\n".join([TITLE, *lines])


def as_html(posterior: Posterior[Any]) -> str:
    import html

    """The summary as a table in the page's own colours. Inside <pre>, notebooks typeset no formulas."""
    cell = "text-align:left;vertical-align:top;padding:0.25em 1em 0.25em 0"
    plain = "margin:0;padding:0;border:0;background:none;white-space:pre-wrap"
    rows = "".join(
        f'<tr><th style="{cell};white-space:nowrap">{html.escape(label)}</th>'
        f'<td style="{cell}"><pre style="{plain}">{html.escape(text)}</pre></td></tr>'
        for label, text in summary_rows(posterior)
    )
    return f'<table><caption style="{cell};caption-side:top"><b>{TITLE}</b></caption>{rows}</table>'
