"""Many separate fits at once, on this machine's processes or on a cluster."""

from __future__ import annotations

import copy
import inspect
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from dataclasses import fields
from functools import cache, partial
from typing import Any, Literal, overload

from fastgp.fittable import ConvergenceWarning
from fastgp.gp import GP, fit
from fastgp.parallel import Item, Result, stream
from fastgp.posterior import Posterior
from fastgp.progress import Progress


@overload
def fit_many(
    datasets: Iterable[Any], n_jobs: int | None = None, on_error: Literal["raise"] = "raise", **options: Any
) -> list[Posterior]: ...
@overload
def fit_many(
    datasets: Iterable[Any], n_jobs: int | None = None, on_error: str = ..., **options: Any
) -> list[Posterior | Exception]: ...
def fit_many(datasets: Iterable[Any], n_jobs: int | None = None, on_error: str = "raise", **options: Any) -> list[Any]:
    """`fastgp.fit(X, Y, **options)` for each (X, Y) or (X, Y, y_var), in order and whatever `n_jobs` is.

    n_jobs    how many processes. By default, as an active `joblib.parallel_config` says, or else one for each core.
    on_error  "raise" stops at the first failure; "return" leaves its exception in its slot and goes on.
    progress  whether to show a bar that counts fits; by default, on long runs in a terminal or a notebook.

    The posteriors hold data and parameters only, and factorise when first used.
    """
    if on_error not in ("raise", "return"):
        raise ValueError(f"on_error is {on_error!r}; expected 'raise' or 'return'")
    total = len(datasets) if isinstance(datasets, Sized) else None
    show = options.pop("progress", None)
    check_options(options)
    results: list[Any] = []
    attempts = attempt_each(partial(fit_packed, options), map(packed, datasets), n_jobs, total, ordered=True)
    with Progress(show, "fit_many", "fits", total) as progress, closing(attempts):
        for position, result in attempts:
            if isinstance(result, Exception) and on_error == "raise":
                raise _numbered(result, position)
            results.append(result)
            progress.step()
    _warn_if_unconverged(results)
    return results


def check_options(options: dict[str, Any]) -> None:
    """A mistake that every fit would share is raised once, before any work."""
    of_prior = [entry.name for entry in fields(GP)]
    of_fit = [name for name in inspect.signature(GP.fit).parameters if name not in ("self", "X", "Y")]
    if unknown := [name for name in options if name not in of_prior + of_fit]:
        raise TypeError(f"there is no option {unknown[0]!r}; expected some of {of_prior + of_fit}")
    GP(**{name: value for name, value in options.items() if name in of_prior})


def packed(dataset: Any) -> bytes | Exception:
    """A snapshot, because a generator may refill its arrays while this data set waits for a worker."""
    if not isinstance(dataset, tuple | list) or len(dataset) not in (2, 3):
        found = f"has {len(dataset)} parts" if isinstance(dataset, tuple | list) else f"is a {type(dataset).__name__}"
        return TypeError(f"an item of datasets {found}; expected (X, Y) or (X, Y, y_var)")
    try:
        return pickle.dumps(tuple(dataset), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return TypeError(f"an item of datasets cannot be sent to a worker ({error}); expected arrays or data frames")


def fit_packed(options: dict[str, Any], dataset: bytes | Exception) -> Posterior:
    if isinstance(dataset, Exception):
        raise dataset
    # Every fit gets the seed as it was given, even if it is a generator that fitting advances.
    own_seed = {"seed": copy.deepcopy(options["seed"])} if "seed" in options else {}
    posterior = fit(*pickle.loads(dataset), **options | own_seed, progress=False)
    return copy.copy(posterior)  # a copy leaves the factors behind


def _numbered(error: Exception, position: int) -> Exception:
    if type(error) in (ValueError, TypeError, MemoryError):
        return type(error)(f"data set {position}: {error}")
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"data set {position}: {error.args[0]}",)
    return error


def _warn_if_unconverged(results: list[Any]) -> None:
    reports = (getattr(result, "report", None) for result in results)
    if stalled := [position for position, report in enumerate(reports) if report and not report.converged]:
        message = f"{len(stalled)} of {len(results)} fits did not converge, first that of data set {stalled[0]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def attempt_each(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None, total: int | None, ordered: bool
) -> Generator[tuple[int, Result | Exception], None, None]:
    """Each item's position, with `function` of it or the exception that it raised. No failure loses another item."""
    from concurrent.futures import BrokenExecutor

    n_jobs = _job_count(n_jobs, total)
    attempt, remaining = partial(_attempt, function), enumerate(items)
    unanswered: dict[int, Item] = {}

    def dispatched() -> Iterator[tuple[int, Item]]:
        for position, item in remaining:
            unanswered[position] = item
            yield position, item

    while True:
        try:
            # Threads of this process share its settings, so they are also restored here, after the last of them.
            with _steady(), closing(stream(attempt, dispatched(), n_jobs, ordered)) as results:
                for position, result in results:
                    del unanswered[position]
                    yield position, result
            return
        except BrokenExecutor:
            # Any of the items under way may have killed the worker. Run alone, only the culprit does so again.
            for position in list(unanswered):
                try:
                    (answer,) = stream(attempt, [(position, unanswered.pop(position))], n_jobs)
                except BrokenExecutor:
                    answer = (
                        position,
                        MemoryError("it killed its worker each time, most likely for lack of memory"),
                    )
                yield answer


def _job_count(n_jobs: int | None, total: int | None) -> int:
    from joblib.parallel import get_active_backend

    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise ValueError(f"n_jobs is {n_jobs!r}; expected a number of processes, or -1 for one for each core")
    backend, configured = get_active_backend()
    default = 1 if backend.nesting_level else -1  # inside another parallel loop the cores are already busy
    count = backend.effective_n_jobs(n_jobs or configured or default)
    return count if total is None else max(1, min(count, total))


def _attempt(function: Callable[[Item], Result], numbered: tuple[int, Item]) -> tuple[int, Result | Exception]:
    position, item = numbered
    try:
        with _steady():
            return position, function(item)
    except Exception as error:
        # A traceback would keep the failed fit's matrices alive.
        error.__cause__ = error.__context__ = None
        return position, error.with_traceback(None)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _steady() -> Iterator[None]:
    """One BLAS thread, so that rounding is the same everywhere, and no warning from each fit that stops short."""
    with _thread_pools().limit(limits=1, user_api="blas"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", r"\d+ tasks ", module="joblib")  # about those cancelled by a failure
        yield
