"""How many threads the native loops may use."""

import os
from functools import cache
from typing import Any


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
