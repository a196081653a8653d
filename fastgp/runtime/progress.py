"""Counting steps, and showing the count once the work has taken a while."""

from __future__ import annotations

import sys
import time
from typing import Any

PATIENCE_SECONDS = 2.0


def is_watched() -> bool:
    """Whether a person is likely to see a bar: on a terminal, or in a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """`show` is True, False, or None for a bar on long work that someone is watching."""

    def __init__(
        self, show: bool | None, label: str = "fit", unit: str = "evaluations", total: int | None = None
    ) -> None:
        self.count = 0
        self._settings = {"desc": f"fastgp {label}", "unit": f" {unit}", "total": total, "leave": False}
        wait = 0.0 if show else PATIENCE_SECONDS if show is None and is_watched() else float("inf")
        self._due = time.monotonic() + wait
        self._bar: Any = None

    def step(self, amount: int = 1) -> None:
        self.count += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due:
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=self.count, **self._settings)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
