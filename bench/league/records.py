"""Results as JSON files: scores and times only, and never any data."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

from bench.league.scores import Scores

FOLDER = Path(__file__).parent / "results"
BASE = FOLDER / "base.json"


@dataclass(frozen=True)
class Result:
    """Of one contender on one set."""

    folds: list[Scores] = field(default_factory=list)
    problem: str = ""  # why it stopped short

    def mean(self, name: str, folds: int | None = None) -> float | None:
        values = [scores[name] for scores in self.folds[:folds] if name in scores]
        return fmean(values) if values else None

    def total(self, name: str) -> float:
        return sum(scores.get(name, 0) for scores in self.folds)


def peer_file(name: str) -> Path:
    return FOLDER / f"{name.lower().replace(' ', '-')}.json"


def read(path: Path) -> dict[str, Result]:
    return {key: Result(**found) for key, found in json.loads(path.read_text()).items()} if path.exists() else {}


def write(path: Path, results: dict[str, Result]) -> None:
    """A line for each set, in six digits, so that a diff shows which sets moved."""
    plain = json.dumps({key: asdict(result) for key, result in sorted(results.items())})
    rounded = json.loads(plain, parse_float=lambda text: float(f"{float(text):.6g}"))
    lines = [f"{json.dumps(key)}:{json.dumps(found, separators=(',', ':'))}" for key, found in rounded.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
