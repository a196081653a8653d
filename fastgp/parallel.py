"""Independent pieces of work, run here or wherever the caller's `joblib.parallel_config` says."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def worker_count() -> int:
    """How many pieces `spread` would run at once: 1 outside a `joblib.parallel_config`."""
    # A caller who has not imported joblib cannot have configured it.
    joblib = sys.modules.get("joblib")
    return 1 if joblib is None else joblib.effective_n_jobs(None)


def spread(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order. With several workers, functions, items and results are pickled."""
    items = list(items)
    if len(items) < 2 or worker_count() == 1:
        return [function(item) for item in items]
    return list(stream(function, items))


def stream(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None) -> Iterator[Result]:
    """`function` of each item through joblib, in order, reading the items only a little ahead of the workers."""
    from joblib import Parallel, delayed

    # Items are bound in advance because joblib would scatter a large argument to one Dask worker, and lose it
    # with that worker. Nor are they memory-mapped, since results may outlive joblib's temporary files.
    tasks = (delayed(partial(_without_nesting, function, item))() for item in items)
    return Parallel(n_jobs, return_as="generator", max_nbytes=None)(tasks)


def _without_nesting(function: Callable[[Item], Result], item: Item) -> Result:
    from joblib import parallel_config

    with parallel_config(backend="sequential"):
        return function(item)
