"""`fastgp fit --by`: a model for each group, each saved as soon as it is fitted.

A model's file name holds a digest of its rows and options, so a run resumes by seeing which files exist.
"""

from __future__ import annotations

import hashlib
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastgp.batch import fit_each
from fastgp.cli import cells
from fastgp.cli.console import note, reason, report
from fastgp.cli.models import Index
from fastgp.cli.roles import Roles
from fastgp.cli.training import Dataset, Training
from fastgp.data.tables import listed
from fastgp.io.reading import load
from fastgp.runtime.progress import Progress

OWN_FILE = re.compile(r"(.*-[0-9a-f]{16})\.[0-9a-f]{16}\.fastgp")


def fit_groups(training: Training, folder: Path, as_json: bool) -> int:
    datasets, failures = _datasets(training)
    files = {group: _file_name(group, dataset, training) for group, dataset in datasets.items()}
    folder.mkdir(exist_ok=True)
    earlier = _earlier_index(folder)
    index = _continued(earlier, Index(training.roles, files, failures), folder)
    waiting = [group for group, name in files.items() if not _is_whole(folder / name)]
    index.files.update({group: files[group] for group in files.keys() - waiting})
    # Models of other columns stay in use until there is one to take their place.
    is_current = earlier is None or _same_columns(earlier.roles, index.roles) or len(waiting) < len(files)
    if is_current:
        index.save(folder)
    attempts = fit_each(
        [tuple(datasets[group]) for group in waiting], training.options, None, len(waiting), ordered=False
    )
    fitted, stalled = 0, []
    try:
        with Progress(None, "fit", "groups", len(waiting)) as progress, closing(attempts):
            for position, result in attempts:
                group = waiting[position]
                if isinstance(result, Exception):
                    failures[group] = index.failures[group] = reason(result)
                else:
                    training.save(result, folder / files[group])
                    index.files[group], fitted = files[group], fitted + 1
                    stalled += [group] if result.report and not result.report.converged else []
                progress.step()
    finally:
        if index.files == files:  # so no earlier model is left, whose classes would need columns
            index = replace(index, roles=training.roles)
        if is_current or fitted:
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


def _earlier_index(folder: Path) -> Index | None:
    """With only the groups that have a model. None if there are none, or the index is damaged."""
    try:
        index = Index.load(folder)
    except ValueError:
        return None
    finished = {group: name for group, name in index.files.items() if (folder / name).exists()}
    return replace(index, files=finished) if finished else None


def _same_columns(first: Roles, second: Roles) -> bool:
    """Outputs are compared in order, which is that of a model's predictions."""
    one, other = (
        (r.by, r.inputs, [*r.outputs.items()], bool(r.classes), r.beside.get("offset"), r.beside.get("trials"))
        for r in (first, second)
    )
    return one == other


def _continued(earlier: Index | None, new: Index, folder: Path) -> Index:
    """The index in which every group keeps the model it has, until it has a newer one."""
    earlier = earlier or Index(new.roles, {}, {})
    others = [group for group in earlier.files if group not in new.files and group not in new.failures]
    if not _same_columns(earlier.roles, new.roles):
        if others:
            raise ValueError(
                f"{folder} has models of other columns for the groups {listed(others, 3)}, which this table lacks; "
                "give another folder, or delete this one"
            )
        earlier = Index(new.roles, {}, {})
    kept = earlier.roles.classes if earlier.files else {}
    classes = {name: list(dict.fromkeys(own + kept.get(name, []))) for name, own in new.roles.classes.items()}
    failures = {group: why for group, why in earlier.failures.items() if group in others} | new.failures
    return Index(replace(new.roles, classes=classes), new.files | earlier.files, failures)


def _is_whole(path: Path) -> bool:
    try:
        load(path)
    except (OSError, ValueError):
        return False
    return True


def _datasets(training: Training) -> tuple[dict[str, Dataset], dict[str, str]]:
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


def _file_name(group: str, dataset: Dataset, training: Training) -> str:
    """Only letters and digits of the group's name reach the path. Its digest keeps apart names that look alike."""
    X, Y, per_value = dataset
    contents = hashlib.sha256(repr((training.options, training.roles.inputs, training.roles.outputs)).encode())
    named = [part for kind in per_value.items() if kind[0] != "y_var" for part in kind]
    for values in map(np.asarray, (*(field.values for field in (X | Y).values()), per_value.get("y_var"), *named)):
        contents.update(ascii(values.tolist()).encode() if values.dtype == object else values.tobytes())
    readable = "_".join(re.findall("[A-Za-z0-9]+", group))[:40] or "group"
    return f"{readable}-{hashlib.sha256(group.encode()).hexdigest()[:16]}.{contents.hexdigest()[:16]}.fastgp"


def _remove_superseded(folder: Path, current: list[str]) -> None:
    """A group's models from other rows or options go only once it has a new one."""
    by_group = {name.partition(".")[0]: name for name in current}
    for path in list(folder.iterdir()):
        if (own := OWN_FILE.fullmatch(path.name)) and by_group.get(own[1], path.name) != path.name:
            path.unlink()
