"""`fastgp fit`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from fastgp.cli.console import in_options, note, reason, report
from fastgp.cli.scores import Scores
from fastgp.cli.show import facts_of
from fastgp.cli.training import read_training
from fastgp.cli.writing import begins_as_a_model, check_destination
from fastgp.posterior.base import Posterior


def run(given: Namespace) -> int:
    check_destination(given.out, given.table, is_folder=given.by is not None)
    if given.out.suffix.lower() in (".csv", ".tsv", ".gz", ".parquet", ".pq", ".xlsx"):
        raise ValueError(f"-o {given.out} is named as a table, but fit writes a model; use a name like model.fastgp")
    if given.out.is_file() and given.out.stat().st_size and not begins_as_a_model(given.out):
        raise ValueError(f"-o {given.out} exists and is not a saved model; choose another name, or delete it")
    training = read_training(given, given.by)
    with _workers(given):
        if given.by is not None:
            from fastgp.cli.groups import fit_groups

            return fit_groups(training, given.out, given.json)
        posterior = training.fit()[1]
        training.save(posterior, given.out)
        if not given.no_summary:
            _summarise(posterior, Scores(training.roles), given.json)
    return 0


def _summarise(posterior: Posterior, scores: Scores, as_json: bool) -> None:
    try:
        scores.add_left_out(posterior)
    except (ValueError, MemoryError) as error:
        note(f"the model is saved, but has no leave-one-out scores: {reason(error)}")
    facts = facts_of(posterior) | {"leave_one_out": scores.by_output()}
    report(as_json, facts, f"{in_options(str(posterior))}\n{scores.text('Leave-one-out scores')}".rstrip())


@contextmanager
def _workers(given: Namespace) -> Iterator[None]:
    if given.scheduler is None and given.jobs is None:
        yield
        return
    from joblib import parallel_config

    if given.scheduler is None:
        with parallel_config(n_jobs=given.jobs):
            yield
    else:
        from distributed import Client

        with Client(given.scheduler), parallel_config("dask"):
            yield
