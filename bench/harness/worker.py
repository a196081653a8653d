"""A process for one contender, so that no library's threads, caches or memory touch another's."""

from __future__ import annotations

import ctypes
import gc
import importlib
import multiprocessing
import os
import platform
import re
import sys
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.data import MissingData
from bench.harness.suite import Outcome, Work
from fastgp.cli.timing import best_time, timed

SET_UP_LIMIT = 300.0  # also for scoring
REPEAT_FOR = 0.4
REPEAT_UNDER = 3.0  # a longer first run is not repeated: warming up is a small part of it
MOST_COMPARED = 100_000
TRACKS_MEMORY = platform.libc_ver()[0] == "glibc"


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _reset_peak() -> int:
    """Give freed memory back, so that earlier cases cannot lend it, and start the high-water mark from here."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmRSS")


def _measure(work: Work, parent: Connection) -> Outcome:
    level = _reset_peak() if TRACKS_MEMORY else None
    parent.send("started")
    seconds, result = timed(work.run)
    outcome = Outcome(seconds, True, None if level is None else max(0, _resident("VmHWM") - level))
    parent.send("ran")
    judged = work.judge(result)
    if isinstance(judged, dict):
        outcome.scores = judged
    elif judged is not None:
        outcome.numbers = np.asarray(judged).flat[:: 1 + np.size(judged) // MOST_COMPARED]
    del result, judged
    if seconds < REPEAT_UNDER:
        outcome.seconds = min(seconds, best_time(work.run, REPEAT_FOR))
    return outcome


def _serve(parent: Connection, suite: str, contender: str) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a peer prints stays out of the tables
    warnings.simplefilter("ignore")
    tables = importlib.import_module(suite).TABLES
    for table, case in iter(parent.recv, None):
        try:
            work = tables[table].contenders[contender](**tables[table].cases[case].arguments)
            parent.send(_measure(work, parent))
            del work
        except ModuleNotFoundError as error:
            parent.send(Outcome(problem=f"{error.name} is not installed"))
        except MissingData as error:
            parent.send(Outcome(problem=str(error)))
        except Exception as error:
            traceback.print_exc()
            parent.send(Outcome(problem=f"failed: {type(error).__name__}"))


class Worker:
    """Started on first use, and again after a case that ran out of time or killed it."""

    def __init__(self, suite: str, contender: str) -> None:
        self.names = (suite, contender)
        self.process: Any = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, *self.names))
        self.process.start()
        theirs.close()

    def measure(self, table: int, case: int, limit: float) -> Outcome:
        if self.process is None:
            self._start()
        self.pipe.send((table, case))
        message = None
        try:
            while self.pipe.poll(limit if message == "started" else SET_UP_LIMIT):
                if isinstance(message := self.pipe.recv(), Outcome):
                    return message
            outcome = Outcome(limit) if message == "started" else Outcome(problem="failed: stalled outside the timing")
        except (EOFError, ConnectionError):
            outcome = Outcome(problem="failed: its process died")
        self.stop(patience=0)
        return outcome

    def stop(self, patience: float = 5.0) -> None:
        """Let an idle process end by itself, so that it takes any workers of its own with it."""
        if self.process is not None:
            if patience and self.process.is_alive():
                self.pipe.send(None)
                self.process.join(patience)
            self.process.kill()
            self.process.join()
            self.process = None
