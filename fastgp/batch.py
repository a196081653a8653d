"""Many separate fits at once, on this machine's processes or on a cluster."""

from __future__ import annotations

import copy
import pickle
import time
import warnings
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import chain
from typing import Any, Literal, overload

from fastgp.data.values import PER_VALUE
from fastgp.fittable import ConvergenceWarning
from fastgp.gp import fit, split_options
from fastgp.posterior.base import Posterior
from fastgp.runtime.parallel import configured_jobs, stream_past_deaths, without_nesting
from fastgp.runtime.progress import Progress

# Workers take about 0.3 s to start, so two of them pay only for twice that much work. Small data sets, which can
# neither take long nor exhaust the memory, are fitted here at first to learn how much there is.
WORTHWHILE_SECONDS, TRIAL_SECONDS, SMALL_BYTES = 0.6, 0.1, 32_000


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

    In place of y_var, an item may have a dict of per-value data by keyword, such as {"y_var": variances}.

    n_jobs    how many processes. By default, as an active `joblib.parallel_config` says, or else one for each core,
              unless the fits would be over before those had started.
    on_error  "raise" stops at the first failure; "return" leaves its exception in its slot and goes on.
    progress  whether to show a bar that counts fits; by default, on long runs in a terminal or a notebook.

    The posteriors hold data and parameters only, and factorise when first used.
    """
    if on_error not in ("raise", "return"):
        raise ValueError(f"on_error is {on_error!r}; expected 'raise' or 'return'")
    if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
        raise ValueError(f"n_jobs is {n_jobs!r}; expected a number of processes, or -1 for one for each core")
    total = len(datasets) if isinstance(datasets, Sized) else None
    show = options.pop("progress", None)
    split_options(options)  # a mistake that every fit would share is raised once, before any work
    results: list[Any] = []
    attempts = fit_each(datasets, options, n_jobs, total, ordered=True)
    with Progress(show, "fit_many", "fits", total) as progress, closing(attempts):
        for position, result in attempts:
            if isinstance(result, Exception) and on_error == "raise":
                raise _numbered(result, position)
            results.append(result)
            progress.step()
    _warn_if_unconverged(results)
    return results


def fit_each(
    datasets: Iterable[Any], options: dict[str, Any], n_jobs: int | None, total: int | None, ordered: bool
) -> Generator[tuple[int, Posterior | Exception], None, None]:
    """The position of each data set, with its posterior or the exception that its fit raised."""
    attempt, n_jobs = partial(_attempt, options), n_jobs or configured_jobs()
    waiting: Iterator[tuple[int, bytes | Exception]] = enumerate(map(_packed, datasets))
    # Threads of this process share its settings, so they are also restored here, after the last of them.
    with _steady():
        start = time.monotonic()
        for position, dataset in waiting:
            if n_jobs == 1 or n_jobs is None and _is_sooner_here(dataset, position, total, start):
                yield position, without_nesting(attempt, dataset)
            else:
                rest = chain([(position, dataset)], waiting)
                yield from stream_past_deaths(attempt, rest, _worker_count(n_jobs, total), ordered)


def _is_sooner_here(dataset: bytes | Exception, done: int, total: int | None, start: float) -> bool:
    """Whether workers could not repay their start. An unknown total is taken to be twice what is done."""
    spent, left = time.monotonic() - start, done if total is None else total - done
    is_small = isinstance(dataset, Exception) or len(dataset) <= SMALL_BYTES
    return total == 1 or is_small and (spent < TRIAL_SECONDS or spent * left <= WORTHWHILE_SECONDS * done)


def _worker_count(n_jobs: int | None, total: int | None) -> int:
    from joblib import effective_n_jobs

    count = effective_n_jobs(n_jobs or -1)
    return min(count, total or count)


def _packed(dataset: Any) -> bytes | Exception:
    """A snapshot, because a generator may refill its arrays while this data set waits for a worker."""
    if not isinstance(dataset, tuple | list) or len(dataset) not in (2, 3):
        found = f"has {len(dataset)} parts" if isinstance(dataset, tuple | list) else f"is a {type(dataset).__name__}"
        return TypeError(f"an item of datasets {found}; expected (X, Y) or (X, Y, y_var)")
    try:
        return pickle.dumps(tuple(dataset), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return TypeError(f"an item of datasets cannot be sent to a worker ({error}); expected arrays or data frames")


def _attempt(options: dict[str, Any], dataset: bytes | Exception) -> Posterior | Exception:
    if isinstance(dataset, Exception):
        return dataset
    # Every fit gets the seed as it was given, even if it is a generator that fitting advances.
    own_seed = {"seed": copy.deepcopy(options["seed"])} if "seed" in options else {}
    try:
        with _steady():
            X, Y, *more = pickle.loads(dataset)
            posterior = fit(X, Y, **options | own_seed | _per_value(*more), progress=False)
    except Exception as error:
        # A traceback would keep the failed fit's matrices alive.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    return posterior.rebuilt(posterior.data)  # without the factors


def _per_value(given: Any = None) -> dict[str, Any]:
    """An item's third part as keywords. A dict with other keys is a table of known variances."""
    if isinstance(given, dict) and given.keys() <= PER_VALUE.keys():
        return given
    return {} if given is None else {"y_var": given}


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
