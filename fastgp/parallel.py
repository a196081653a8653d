"""Independent pieces of work, run here or wherever the caller's `joblib.parallel_config` says."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import cycle
from typing import Any, Generic, TypeVar, cast

import numpy as np

from fastgp.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")
Rows = TypeVar("Rows", bound=Array | tuple[Array, ...])

# A worker factorises the model again before it predicts, so it needs this many rows to be worth having.
LEAST_ROWS = 10_000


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


def spread_rows(function: Callable[[Array], Rows], points: Array) -> Rows:
    """`function(points)`, an array or a tuple of arrays with a row for each point, shared out if there are many."""
    count = len(points) // LEAST_ROWS
    if count < 2 or (count := min(count, worker_count())) < 2:
        return function(points)
    parts: list[Any] = spread(function, np.array_split(points, count))
    is_tuple = isinstance(parts[0], tuple)
    return cast(Rows, tuple(map(np.concatenate, zip(*parts, strict=True))) if is_tuple else np.concatenate(parts))


def stream(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = None, ordered: bool = True
) -> Generator[Result, None, None]:
    """`function` of each item through joblib, reading the items only a little ahead of the workers."""
    from joblib import Parallel, delayed
    from joblib.parallel import MultiprocessingBackend

    return_as = "generator" if ordered else "generator_unordered"
    backend = None
    if _dask_client() is not None:
        from fastgp.dask_backend import DaskBackend

        backend = DaskBackend.like(_backend())
    elif isinstance(_backend(), MultiprocessingBackend):  # it cannot hand results over as they come
        return_as = "list"
    # Items are bound in advance because joblib would scatter a large argument to one Dask worker, and lose it
    # with that worker. Nor are they memory-mapped, since results may outlive joblib's temporary files.
    tasks = (delayed(partial(_without_nesting, function, item))() for item in items)
    yield from Parallel(n_jobs, backend, return_as=return_as, max_nbytes=None)(tasks)


def _without_nesting(function: Callable[[Item], Result], item: Item) -> Result:
    from joblib import parallel_config

    with parallel_config(backend="sequential"):
        return function(item)


def _backend() -> Any:
    joblib = sys.modules.get("joblib")
    return None if joblib is None else joblib.parallel.get_active_backend()[0]


def _dask_client() -> Any:
    return getattr(_backend(), "client", None)


def cluster_size() -> int:
    """How many pieces `Resident` would work on at once: 1 unless joblib's backend is Dask."""
    return 1 if _dask_client() is None else worker_count()


class Resident(Generic[Item]):
    """Pieces of data that are sent to Dask's workers once, and then worked on many times.

    Without an active Dask backend they stay in this process. The workers let go of them when this object is dropped.
    """

    def __init__(self, pieces: Iterable[Item]) -> None:
        self._pieces = list(pieces)
        self._client: Any = _dask_client() if len(self._pieces) > 1 else None
        self._futures = [] if self._client is None else self._send()

    def __reduce__(self) -> tuple[Any, ...]:
        """A connection cannot be copied, so a copy starts from the pieces."""
        return Resident, (self._pieces,)

    def _send(self) -> list[Any]:
        import dask

        threads = [worker for worker, count in self._client.nthreads().items() for _ in range(count)]
        # A piece travels as a task rather than by `scatter`, so the scheduler can replace one lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
            return [
                self._client.submit(partial(_keep, piece), workers=worker, allow_other_workers=True, pure=False)
                for piece, worker in zip(self._pieces, cycle(threads or [None]))
            ]

    def map(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """`function(piece, *arguments)` for each piece, in order. Only the arguments and the results travel."""
        if self._client is None:
            return [function(piece, *arguments) for piece in self._pieces]
        return self._client.gather(self._client.map(partial(_apply, function, arguments), self._futures, pure=False))


def _keep(piece: Item) -> Item:
    return piece


def _apply(function: Callable[..., Result], arguments: tuple[Any, ...], piece: Any) -> Result:
    return function(piece, *arguments)
