"""`fastgp fit --by`: a model for each group, each saved as soon as it is fitted.

A model's file name holds a digest of its rows and options, so a run resumes by seeing which files exist.
"""

from __future__ import annotations

import hashlib
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fastgp.batch import fit_each
from fastgp.cli import cells
from fastgp.cli.console import note, reason, report
from fastgp.cli.models import Index
from fastgp.cli.training import Training
from fastgp.runtime.progress import Progress

OWN_FILE = re.compile(r"(.*-[0-9a-f]{16})\.[0-9a-f]{16}\.fastgp")


def fit_groups(training: Training, folder: Path, as_json: bool) -> int:
    datasets, failures = _datasets(training)
    files = {group: _file_name(group, dataset, training) for group, dataset in datasets.items()}
    index = Index(training.roles, files, failures)
    folder.mkdir(exist_ok=True)
    index.save(folder)
    waiting = [group for group, name in files.items() if not (folder / name).exists()]
    attempts = fit_each(map(datasets.get, waiting), training.options, None, len(waiting), ordered=False)
    fitted, stalled = 0, []
    with Progress(None, "fit", "groups", len(waiting)) as progress, closing(attempts):
        for position, result in attempts:
            group = waiting[position]
            if isinstance(result, Exception):
                failures[group] = reason(result)
            else:
                result.save(folder / files[group])
                fitted += 1
                stalled += [group] if result.report and not result.report.converged else []
            progress.step()
    index.save(folder)
    _remove_superseded(folder, [name for group, name in files.items() if group not in failures])

    for group in sorted(stalled):
        note(f"warning: the fit of group {group!r} did not converge")
    for group in sorted(failures):
        note(f"group {group!r} failed: {failures[group]}")
    kept = len(files) - len(waiting)
    facts = {"fitted": fitted, "already_fitted": kept, "failed": failures, "not_converged": sorted(stalled)}
    report(as_json, facts, f"Groups in {folder}: {fitted:,} fitted, {kept:,} already fitted, {len(failures):,} failed")
    return 1 if failures else 0


def _datasets(training: Training) -> tuple[dict[str, tuple[Any, ...]], dict[str, str]]:
    """Each group's data, or else what is wrong with its cells."""
    rows, by = training.rows, str(training.roles.by)
    groups = cells.split(rows, by)
    if "" in groups and not training.skip_incomplete:
        raise rows.error(groups[""][0], by, "the group is missing; fill it in, or use --skip-incomplete")
    datasets, failures, left_out = {}, {}, len(groups.pop("", ()))
    for group, positions in groups.items():
        try:
            used, datasets[group] = training.dataset(rows.take(positions))
            left_out += int(np.count_nonzero(~used))
        except ValueError as error:
            failures[group] = reason(error)
    if left_out:
        note(f"left out {left_out:,} of {len(rows):,} rows, which lack an input or a group")
    return datasets, failures


def _file_name(group: str, dataset: tuple[Any, ...], training: Training) -> str:
    """Only letters and digits of the group's name reach the path. Its digest keeps apart names that look alike."""
    X, Y, y_var = dataset
    contents = hashlib.sha256(repr((training.options, training.roles.inputs, training.roles.outputs)).encode())
    for values in map(np.asarray, (*X.values(), *Y.values(), y_var)):
        contents.update(ascii(values.tolist()).encode() if values.dtype == object else values.tobytes())
    readable = "_".join(re.findall("[A-Za-z0-9]+", group))[:40] or "group"
    return f"{readable}-{hashlib.sha256(group.encode()).hexdigest()[:16]}.{contents.hexdigest()[:16]}.fastgp"


def _remove_superseded(folder: Path, current: list[str]) -> None:
    """A group's models from other rows or options go only once it has a new one."""
    by_group = {name.partition(".")[0]: name for name in current}
    for path in list(folder.iterdir()):
        if (own := OWN_FILE.fullmatch(path.name)) and by_group.get(own[1], path.name) != path.name:
            path.unlink()
