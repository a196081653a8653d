"""joblib's Dask backend, mended where a failure on the cluster would hang the caller or fall back on it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from distributed import KilledWorker
from joblib._dask import DaskDistributedBackend


class DaskBackend(DaskDistributedBackend):
    @staticmethod
    def like(backend: DaskDistributedBackend) -> DaskBackend:
        timeout = backend.wait_for_workers_timeout
        return DaskBackend(client=backend.client, wait_for_workers_timeout=timeout, **backend.submit_kwargs)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """With one worker, as when the other of two is restarting, joblib would do the work in this process."""
        return max(2, super().effective_n_jobs(n_jobs))

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Future[Any]:
        """joblib waits for the callback, which its backend omits when Dask itself gives up on a task."""

        def report_failure(future: Future[Any]) -> None:
            if (error := future.exception()) is not None:
                callback(BrokenExecutor(str(error)) if isinstance(error, KilledWorker) else error)

        future = super().submit(func, callback)
        future.add_done_callback(report_failure)
        return future

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Abandoned tasks would otherwise go on running."""
        abandoned = list(self._results)
        super().abort_everything(ensure_ready)
        self.client.cancel(abandoned)
