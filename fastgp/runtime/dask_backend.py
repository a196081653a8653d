"""A joblib backend on the caller's Dask client. joblib's own waits for ever once Dask gives up on a task."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any

from distributed import Future, KilledWorker
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase


class DaskBackend(AutoBatchingMixin, ParallelBackendBase):
    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, configured: Any) -> None:
        """`configured` is the backend that `joblib.parallel_config("dask")` made."""
        super().__init__()
        self._configured, self.retrieval_context = configured, configured.retrieval_context
        self._under_way: set[Future] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """With one worker, as when the other of two is restarting, joblib would do the work in this process."""
        return max(2, self._configured.effective_n_jobs(n_jobs))

    def submit(self, func: Callable[[], Any], callback: Callable[[Future], None]) -> Future:
        future = self._configured.client.submit(func, **{"pure": False} | self._configured.submit_kwargs)
        self._under_way.add(future)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future) -> Any:
        self._under_way.discard(future)
        try:
            return future.result()
        except KilledWorker as error:
            raise BrokenExecutor(str(error)) from None

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._configured.client.cancel(list(self._under_way))
