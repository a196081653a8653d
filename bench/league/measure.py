"""Runs one contender on the folds of one set."""

import math
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.league.entry import Entry, Split, Task
from bench.league.records import Result
from bench.league.scores import Guess, score

Contender = Callable[[Split, Task], Guess]


class OutOfTime(BaseException):
    """Not an Exception, which a search might catch as one candidate's failure."""


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """By an alarm that looks at the clock: under a CPU timer, Linux would round CPU times to its ticks."""
    deadline = time.process_time() + seconds

    def check(*_: object) -> None:
        if time.process_time() > deadline:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise OutOfTime

    if not hasattr(signal, "setitimer"):  # Windows
        yield
        return
    previous = signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
    try:
        yield
    except KeyboardInterrupt:  # CatBoost reports any handler's exception as this
        check()
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def measure(contender: Contender, entry: Entry, folds: int, limit: float, enough: float = math.inf) -> Result:
    """Stops at the first problem, or at `limit` seconds of CPU, and starts no fold after `enough` of them."""
    result = Result()
    for fold in range(folds):
        if result.total("cpu") > enough:
            break
        split, remaining = entry.split(fold), max(limit - result.total("cpu"), 1e-3)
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
