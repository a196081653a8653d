"""Refusing work that cannot fit, before anything is allocated."""

import os

DEFAULT_BUDGET = 8 * 10**9
MACHINE_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def describe_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def require_memory(needed: float, work: str, budget: float = float("inf"), advice: str = "") -> None:
    if needed > min(budget, MACHINE_MEMORY):
        limit = "max_memory is" if budget < MACHINE_MEMORY else "this machine has"
        message = f"{work} needs {describe_bytes(needed)} but {limit} {describe_bytes(min(budget, MACHINE_MEMORY))}"
        raise MemoryError(f"{message}; {advice}" if advice else message)
