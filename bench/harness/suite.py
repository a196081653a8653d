"""A suite is a module of bench/ with a list TABLES. A table runs each of its contenders on each of its cases."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fastgp.cli.timing import figure


class Work(NamedTuple):
    """`run` is timed. `judge` is not: it turns the result into a dict of scores, or numbers to compare."""

    run: Callable[[], Any]
    judge: Callable[[Any], Any] = lambda result: result


@dataclass
class Outcome:
    """One contender on one case. Past the time limit, `seconds` is that limit and `finished` is false."""

    seconds: float | None = None
    finished: bool = False
    memory: float | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    numbers: Any = None
    problem: str = ""


Outcomes = Mapping[str, Outcome]


class Target(NamedTuple):
    """`is_met(ours, others)` is given the first contender's outcome and the rest by name. None is "cannot tell"."""

    text: str
    is_met: Callable[[Outcome, Outcomes], bool | None]


@dataclass(frozen=True)
class Case:
    """`arguments` go to each contender. `--quick` runs only the `quick` cases; `skip` names contenders to leave out."""

    label: str
    arguments: Mapping[str, Any]
    targets: Sequence[Target] = ()
    quick: bool = False
    skip: Sequence[str] = ()
    limit: float = 60.0


@dataclass(frozen=True)
class Table:
    """A contender takes a case's arguments, does its imports and set-up, and returns its Work. fastgp is first."""

    title: str
    contenders: Mapping[str, Callable[..., Work]]
    cases: Sequence[Case]
    note: str = ""
    by_score: bool = False  # for a lone contender: a column for each score


def faster(times: float, than: str | None = None) -> Target:
    """Against one contender, or else the fastest other. One that ran out of time gives only a lower bound."""

    def is_met(ours: Outcome, others: Outcomes) -> bool | None:
        rivals = [(o.seconds, o.finished) for name, o in others.items() if o.seconds and than in (None, name)]
        if not rivals or ours.seconds is None:
            return None
        seconds, finished = min(rivals)
        return seconds >= times * ours.seconds or (False if finished else None)

    return Target(f"{times:g}× {than or 'the fastest peer'}", is_met)


def memory_under(size: float) -> Target:
    """`size` is in bytes."""
    return Target(
        f"under {figure(size / 1e6)} MB", lambda ours, _: None if ours.memory is None else ours.memory <= size
    )


def at_most(score: str, bound: float) -> Target:
    return Target(f"{score} ≤ {bound:g}", lambda ours, _: ours.scores[score] <= bound)


def at_least(score: str, bound: float) -> Target:
    return Target(f"{score} ≥ {bound:g}", lambda ours, _: ours.scores[score] >= bound)
