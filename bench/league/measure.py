"""Runs one contender on the folds of one set."""

import math
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from bench.league.entry import Entry, Split, Task
from bench.league.records import Result
from bench.league.scores import Guess, score

Contender = Callable[[Split, Task], Guess]


class OutOfTime(BaseException):
    """Not an Exception, which a search might catch as one candidate's failure."""


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise OutOfTime

    if not hasattr(signal, "setitimer"):  # Windows
        yield
        return
    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def measure(contender: Contender, entry: Entry, folds: int, limit: float, enough: float = math.inf) -> Result:
    """Stops at the first problem, or at `limit` seconds of CPU, and starts no fold after `enough` of them."""
    result = Result()
    for fold in range(folds):
        if result.total("cpu") > enough:
            break
        split, remaining = entry.split(fold), max(limit - result.total("cpu"), 1e-3)
        # While the limit's timer runs, Linux advances the process's clock only in ticks, so read it outside.
        cpu, wall = time.process_time(), time.perf_counter()
        try:
            with _cpu_limit(remaining), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                guess = contender(split, entry.task)
            times = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
            result.folds.append(score(split, guess, entry.task == "labels", parts=fold < 2) | times)
        except OutOfTime:
            return Result(result.folds, f"out of time: {limit:g} s")
        except Exception as error:
            verdict = "refused" if type(error) in (ValueError, TypeError, MemoryError) else "failed"
            return Result(result.folds, f"{verdict}: {type(error).__name__}: {error}".splitlines()[0][:120])
    return result
