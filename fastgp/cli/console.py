"""Reports go to standard output, and everything else to standard error."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastgp.posterior.summary import printable

# The library's messages give remedies as keywords, which here are options.
KEYWORD = re.compile(r"\b(likelihood|solver|warp|objective|restarts|effort)='?(\w+)'?")


def note(text: str) -> None:
    print(f"fastgp: {printable(text)}", file=sys.stderr)


def reason(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_expected = isinstance(error, ValueError | TypeError | MemoryError | OSError) and str(error)
    message = " ".join((str(error) if is_expected else f"{type(error).__name__}: {error}").splitlines())
    message = KEYWORD.sub(r"--\1 \2", message).replace("max_memory", "--max-memory")
    return re.sub(r"(?<!\S)y_var\b", "--variances", message)  # but not a column's name, which is quoted


def in_options(summary: str) -> str:
    """With the remedies of its findings as options."""
    return re.sub(r"\b(likelihood|noise)='(\w+)'(?=\.)", r"--\1 \2", summary)


def report(as_json: bool, facts: Mapping[str, Any], text: str) -> None:
    if as_json:
        print(json.dumps(_plain(facts), indent=2))
    elif text:
        print("\n".join(map(printable, text.split("\n"))))


def _plain(value: Any) -> Any:
    """Only what strict JSON has, so no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def aligned(corner: str, records: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each record, under the records' keys."""
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows: list[Sequence[str]] = [[corner, *keys]]
    rows += [[printable(name), *(_shown(record.get(key)) for key in keys)] for name, record in records.items()]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.4g}"
    return "-" if value is None or isinstance(value, float) else str(value)
