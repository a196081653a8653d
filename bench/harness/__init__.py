"""What a suite is written with."""

from bench.harness.data import columns, load, smse
from bench.harness.suite import Case, Outcome, Table, Target, Work, at_least, at_most, faster, memory_under

__all__ = [
    "Case",
    "Outcome",
    "Table",
    "Target",
    "Work",
    "at_least",
    "at_most",
    "columns",
    "faster",
    "load",
    "memory_under",
    "smse",
]
