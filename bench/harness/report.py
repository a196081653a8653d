"""Outcomes as Markdown."""

from collections.abc import Iterator
from typing import Any

from bench.harness.suite import Case, Outcome, Outcomes, Table
from fastgp.cli.timing import disagreement, duration, figure, table_head, table_row

HEAD = table_head("Case", "Contender", "Time", "Ratio", "Peak memory", "Agreement or scores", "Target")
VERDICTS = {True: "met", False: "**missed**", None: "not judged"}


def _score(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _cells(outcome: Outcome, ours: Outcome) -> list[str]:
    if outcome.seconds is None:
        return ["", "", "", outcome.problem]
    bound = "" if outcome.finished else "> "
    ratio = quality = ""
    if outcome is not ours and ours.finished and ours.seconds:
        ratio = f"{bound}{figure(outcome.seconds / ours.seconds)}×"
        if outcome.numbers is not None and ours.numbers is not None:
            quality = f"{disagreement(outcome.numbers, ours.numbers):.0e}"
    memory = "" if outcome.memory is None else f"{figure(round(outcome.memory / 1e6, 1))} MB"
    scores = ", ".join(f"{name} {_score(value)}" for name, value in outcome.scores.items())
    return [bound + duration(outcome.seconds), ratio, memory, scores or quality]


def _verdicts(case: Case, ours: Outcome, others: Outcomes) -> Iterator[str]:
    for target in case.targets:
        met = target.is_met(ours, others) if ours.finished else False if ours.seconds else None
        yield f"{target.text}: {VERDICTS[met]}"


def _rows(case: Case, outcomes: Outcomes) -> Iterator[str]:
    (name, ours), *others = outcomes.items()
    yield table_row([case.label, name, *_cells(ours, ours), "; ".join(_verdicts(case, ours, dict(others)))])
    for name, outcome in others:
        yield table_row(["", name, *_cells(outcome, ours), ""])


def lines(table: Table, case: Case, outcomes: Outcomes) -> tuple[str, str]:
    """The table's head, and the case's rows."""
    (name, ours), *_ = outcomes.items()
    if not table.by_score:
        return HEAD, "\n".join(_rows(case, outcomes))
    time = _cells(ours, ours)[0] or ours.problem
    return table_head("Case", name, *ours.scores), table_row([case.label, time, *map(_score, ours.scores.values())])
