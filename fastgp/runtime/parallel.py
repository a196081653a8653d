"""Independent pieces of work, run here or wherever the caller's `joblib.parallel_config` says."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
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
# Items are read ahead, for each worker, up to the first count, and on to the second while that is quick and small.
LEAST_AHEAD, MOST_AHEAD, AHEAD_SECONDS, AHEAD_BYTES = 4, 128, 0.05, 4 << 20


def worker_count() -> int:
    """How many pieces `spread` would run at once: 1 outside a `joblib.parallel_config`."""
    return 1 if (joblib := _joblib()) is None else joblib.effective_n_jobs(None)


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

    backend, return_as = None, "generator" if ordered else "generator_unordered"
    if _dask_client() is not None:
        from fastgp.runtime.dask_backend import DaskBackend

        backend = DaskBackend(_backend())
    elif not _backend().supports_return_generator:
        return_as = "list"
    tasks = (delayed(without_nesting)(function, item) for item in items)
    # Nothing is memory-mapped, since results may outlive joblib's temporary files.
    yield from Parallel(n_jobs, backend, return_as=return_as, max_nbytes=None)(tasks)


def stream_past_deaths(
    function: Callable[[Item], Result], numbered: Iterator[tuple[int, Item]], n_jobs: int, ordered: bool
) -> Generator[tuple[int, Result | MemoryError], None, None]:
    """`stream` for items with their positions, in which one that kills its worker loses no other.

    joblib asks for items on a thread of its own, where a database's cursor would refuse. So they are read here.
    """
    from concurrent.futures import BrokenExecutor

    answer, unanswered = partial(_at_position, function), {}

    ready: deque[tuple[int, Item]] = deque()

    def read_ahead() -> bool:
        deadline = time.monotonic() + AHEAD_SECONDS
        while len(ready) < n_jobs * MOST_AHEAD and (pair := next(numbered, None)) is not None:
            ready.append(pair)
            is_costly = time.monotonic() > deadline or len(ready) * sys.getsizeof(pair[1]) > n_jobs * AHEAD_BYTES
            if is_costly and len(ready) >= n_jobs * LEAST_AHEAD:
                break
        return bool(ready)

    def dispatched() -> Iterator[tuple[int, Item]]:
        while ready:
            position, unanswered[position] = pair = ready.popleft()
            yield pair

    while read_ahead():
        try:
            with closing(stream(answer, dispatched(), n_jobs, ordered)) as results:
                for position, result in results:
                    del unanswered[position]
                    yield position, result
                    if len(ready) < n_jobs * MOST_AHEAD // 2:
                        read_ahead()
        except BrokenExecutor:
            # Any of the items under way may have killed the worker. Run alone, only the culprit does so again.
            for position in list(unanswered):
                try:
                    yield from list(stream(answer, [(position, unanswered.pop(position))], n_jobs))
                except BrokenExecutor:
                    yield position, MemoryError("it killed its worker each time, most likely for lack of memory")


def _at_position(function: Callable[[Item], Result], numbered: tuple[int, Item]) -> tuple[int, Result]:
    return numbered[0], function(numbered[1])


def without_nesting(function: Callable[[Item], Result], item: Item) -> Result:
    """`function(item)`, in which nothing is spread any further."""
    with nullcontext() if (joblib := _joblib()) is None else joblib.parallel_config(backend="sequential"):
        return function(item)


def configured_jobs() -> int | None:
    """The `n_jobs` that the caller's `joblib.parallel_config` asks for, if any."""
    if (joblib := _joblib()) is None:
        return None
    backend, n_jobs = joblib.parallel.get_active_backend()
    # Inside another parallel loop the cores are already busy.
    return n_jobs or (-1 if _dask_client() is not None else 1 if backend.nesting_level else None)


def _joblib() -> Any:
    """None for a caller who has not imported it, and so cannot have configured it."""
    return sys.modules.get("joblib")


def _backend() -> Any:
    return None if (joblib := _joblib()) is None else joblib.parallel.get_active_backend()[0]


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
