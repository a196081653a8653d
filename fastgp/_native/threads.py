"""How many threads the native loops may use."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_lending = threading.Lock()
os.register_at_fork(before=_lending.acquire, after_in_parent=_lending.release, after_in_child=_lending.release)


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def thread_count() -> int:
    """As many as BLAS has now, so that OMP_NUM_THREADS, threadpoolctl and joblib govern both."""
    counts = [library.num_threads for library in _blas_libraries()]
    if counts:
        return max(1, int(min(counts)))
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(requested)) if requested.isdigit() else os.cpu_count() or 1


@contextmanager
def serial_blas() -> Iterator[None]:
    """One BLAS thread for a brief call. The setting is the process's, so callers take turns to restore it."""
    threaded = [library for library in _blas_libraries() if library.num_threads > 1]
    if not threaded:
        yield
        return
    with _lending:
        counts = [library.num_threads for library in threaded]
        try:
            for library in threaded:
                library.set_num_threads(1)
            yield
        finally:
            for library, count in zip(threaded, counts, strict=True):
                library.set_num_threads(count)
