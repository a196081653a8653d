"""Draws fastgp's speed-up over the fastest peer in each case: python -m bench.harness.chart PICTURE JSON..."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

PEERS = {"scikit-learn", "GPy", "GPyTorch", "BoTorch", "GPBoost", "SciPy", "NumPy reshapes"}


def speed_ups(records: list[dict[str, Any]]) -> dict[str, list[float]]:
    """By table. A peer that ran out of time counts with its limit, which understates the ratio."""
    cases: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for record in records:
        if not record["problem"]:
            cases[record["table"], record["case"]][record["contender"]] = record["seconds"]
    found = defaultdict(list)
    for (table, _), seconds in cases.items():
        if "fastgp" in seconds and (peers := PEERS.intersection(seconds)):
            found[table].append(min(seconds[peer] for peer in peers) / seconds["fastgp"])
    return found


def main(picture: str, *files: str) -> None:
    tables = speed_ups([record for file in files for record in json.loads(Path(file).read_text())])
    figure, axes = plt.subplots(figsize=(9, 1 + 0.36 * len(tables)), layout="constrained")
    for row, ratios in enumerate(tables.values()):
        axes.plot(ratios, [row] * len(ratios), "o", color="tab:blue", alpha=0.6)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Times faster than the fastest peer; one dot for each case")
    axes.set_yticks(range(len(tables)), list(tables))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
