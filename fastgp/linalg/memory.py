"""Refusing work that cannot fit, before anything is allocated; and keeping what is freed."""

import os
import resource

import numpy as np

DEFAULT_BUDGET = 8 * 10**9
MACHINE_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
PROCESS_MEMORY = resource.getrlimit(resource.RLIMIT_AS)[0] % 2**64  # no limit is −1

# glibc keeps freed memory only up to twice the largest array it has seen freed. Until it has seen a large one, each
# evaluation's buffers go back to the kernel and fault in again, which can take as long as the arithmetic.
np.empty(32_000_000, dtype=np.uint8)


def describe_bytes(count: float) -> str:
    if count >= 1e18:  # an integer count may be too large for a float
        return "over a million TB"
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB" if count >= 1e3 else f"{count:g} bytes"


def require_memory(needed: float, work: str, budget: float = float("inf"), advice: str = "") -> None:
    if needed > min(budget, MACHINE_MEMORY, PROCESS_MEMORY):
        limits = {"this machine has": MACHINE_MEMORY, "this process may use": PROCESS_MEMORY, "max_memory is": budget}
        limit = min(limits, key=limits.__getitem__)
        message = f"{work} needs {describe_bytes(needed)} but {limit} {describe_bytes(limits[limit])}"
        raise MemoryError(f"{message}; {advice}" if advice else message)
