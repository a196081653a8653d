"""Every data set, by family, and which of them a run takes."""

from collections.abc import Sequence

from bench.league import missing, real, simulated
from bench.league.entry import Entry

# A set's place decides whether it is set aside, so a new real set of labels or counts goes after the simulated ones.
FAMILIES = {
    "tables": real.TABLES,
    "messy": real.MESSY,
    "series": real.SERIES,
    "single": real.SINGLE,
    "outputs": real.OUTPUTS,
    "labels": real.LABELS + simulated.LABELS,
    "counts": real.COUNTS + simulated.COUNTS,
    "codes": simulated.CODES,
    "wide": simulated.WIDE,
    "weak": simulated.WEAK,
    "few": simulated.FEW,
    "mixtures": simulated.OUTPUTS,
    "missing": missing.MISSING,
}


def select(quick: bool = False, set_aside: bool = False, only: Sequence[str] = ("",)) -> dict[str, Entry]:
    """Sets by "family/name". Every third of each family is set aside, so that no default is tuned on it."""
    return {
        key: entry
        for family, entries in FAMILIES.items()
        for place, entry in enumerate(entries, 1)
        for key in [f"{family}/{entry.name}"]
        if (place % 3 == 0) == set_aside
        and not (quick and (set_aside or not entry.quick))
        and any(text.lower() in key for text in only)
    }
