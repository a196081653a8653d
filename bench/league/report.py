"""The league's table, as Markdown, and its summary."""

from dataclasses import dataclass
from functools import cached_property
from math import exp
from statistics import fmean, geometric_mean, median

from bench.league.compare import Change, Comparison, compare, ratio
from bench.league.entry import Task
from bench.league.peers import WORKAROUNDS
from bench.league.records import Result

COLUMNS = ("Set", "Folds", "Error", "NLD", "50%", "95%", "CPU s", "Wall s", "Error / base", "NLD − base", "CPU / base")
HEAD = "| " + " | ".join([*COLUMNS, "Error / peer"]) + " |\n" + "|---" * (len(COLUMNS) + 1) + "|"


@dataclass(frozen=True)
class Row:
    key: str
    task: Task
    ours: Result
    base: Result
    peers: dict[str, Result]

    @cached_property
    def change(self) -> Comparison | None:
        return compare(self.ours, self.base)

    @cached_property
    def against_peers(self) -> dict[str, float]:
        return {name: ratio(self.ours, peer, "error") for name, peer in self.peers.items() if peer.folds}

    @property
    def worse(self) -> bool:
        return self.change is not None and (self.change.error.worse or self.change.nld.worse)

    @property
    def broken(self) -> bool:
        """It failed, or stopped at a fold that the base finished."""
        stopped = bool(self.ours.problem) and len(self.ours.folds) < len(self.base.folds)
        return stopped or self.ours.problem.startswith("failed")


def _flag(change: Change) -> str:
    return " WORSE" if change.worse else " better" if change.clear else ""


def _peer(row: Row, name: str) -> str:
    peer = row.peers[name]
    fewer = f", on {len(peer.folds)}" if len(peer.folds) < len(row.ours.folds) else ""
    return f"{name} {row.against_peers[name]:.2f} ({peer.mean('cpu'):.2g} s{fewer})"


def line(row: Row) -> str:
    def shown(name: str, form: str) -> str:
        return "" if (value := row.ours.mean(name)) is None else format(value, form)

    if not row.ours.folds:
        return f"| {row.key} | 0 | {row.ours.problem} |"
    error = shown("error", ".4g") + (f" ({shown('wrong', '.1%')} wrong)" if row.task == "labels" else "")
    cells = [row.key, f"{len(row.ours.folds)} {row.ours.problem}".strip(), error, shown("nld", ".3f")]
    cells += [shown("in50", ".2f"), shown("in95", ".2f"), shown("cpu", ".3f"), shown("wall", ".3f")]
    if change := row.change:
        cells.append(f"{exp(change.error.size):.3f} ± {change.error.noise:.3f}{_flag(change.error)}")
        cells += [f"{change.nld.size:+.3f} ± {change.nld.noise:.3f}{_flag(change.nld)}", f"{change.time:.2f}"]
    else:
        cells += [row.base.problem.partition(":")[0], "", ""]
    if count := row.ours.total("incomplete"):
        cells[5] += f" ({row.ours.total('incomplete in95') / count:.2f} of {count:g})"
    return "| " + " | ".join([*cells, ", ".join(_peer(row, name) for name in row.against_peers)]) + " |"


def _worst(values: dict[str, float], form: str = ".2f", lowest: bool = False) -> str:
    key = (min if lowest else max)(values, key=values.__getitem__)
    return f"worst {values[key]:{form}} {key.partition('/')[2]}"


def _of_missing(scored: list[Row], continuous: list[Row]) -> list[str]:
    parts = []
    for name in ("CatBoost", *WORKAROUNDS):
        if ratios := {row.key: row.against_peers[name] for row in scored if name in row.against_peers}:
            parts.append(f"error / {name} {geometric_mean(ratios.values()):.3f} ({_worst(ratios)})")
    counts = {row.key: (row.ours.total("incomplete in95"), row.ours.total("incomplete")) for row in continuous}
    if shares := {key: inside / count for key, (inside, count) in counts.items() if count}:
        inside, count = map(sum, zip(*counts.values(), strict=True))
        by_set = f"{fmean(shares.values()):.3f} by set, {_worst(shares, lowest=True)}"
        parts.append(f"95% covers {inside / count:.3f} of {count:g} incomplete rows ({by_set})")
    return parts


def summary(title: str, rows: list[Row]) -> str:
    """Geometric means of ratios, and worst cases."""
    scored = [row for row in rows if row.ours.folds]
    parts = [f"{title}: {len(scored)} of {len(rows)} sets"]
    if changes := {row.key: row.change for row in scored if row.change}:
        errors = {key: exp(change.error.size) for key, change in changes.items()}
        densities = {key: change.nld.size for key, change in changes.items()}
        times = {key: change.time for key, change in changes.items()}
        parts += [
            f"error / base {geometric_mean(errors.values()):.3f} ({_worst(errors)})",
            f"NLD − base, median {median(densities.values()):+.3f} ({_worst(densities, '+.2f')})",
            f"{sum(row.worse for row in scored)} worse",
            f"CPU / base {geometric_mean(times.values()):.2f} ({_worst(times)})",
        ]
    if best := {row.key: max(row.against_peers.values()) for row in scored if row.against_peers}:
        wins = f"wins {sum(value < 1 for value in best.values())} of {len(best)}"
        parts.append(f"error / best peer {geometric_mean(best.values()):.3f} ({wins}, {_worst(best)})")
    # An interval of whole numbers covers more than its level, however good the model.
    if continuous := [row for row in scored if row.task in ("numbers", "series")]:
        wide = {row.key: row.ours.mean("in95") for row in continuous}
        parts.append(f"95% covers {fmean(wide.values()):.3f} ({_worst(wide, lowest=True)})")
        parts.append(f"50% off by {fmean(abs(row.ours.mean('in50') - 0.5) for row in continuous):.3f}")
    if title == "missing":
        parts += _of_missing(scored, continuous)
    cpu, wall = (sum(row.ours.total(name) for row in scored) for name in ("cpu", "wall"))
    return "; ".join([*parts, f"{cpu:.0f} s CPU, {wall:.0f} s wall"])


def summaries(rows: list[Row]) -> list[str]:
    """A line for each family, the sets that need a look, and a line for all."""
    families: dict[str, list[Row]] = {}
    for row in rows:
        families.setdefault(row.key.partition("/")[0], []).append(row)
    worse = [row.key for row in rows if row.worse]
    named = {"Worse by more than their noise": worse, "Broken": [row.key for row in rows if row.broken]}
    lines = [summary(family, members) for family, members in families.items()]
    return [*lines, *(f"{what}: {', '.join(keys)}" for what, keys in named.items() if keys), summary("All", rows)]
