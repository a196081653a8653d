"""The rules for text, in Python and in files alike: what is missing, what is no category, and which are the same."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Literal

# How a file spells a missing number, date or class. An input's category is missing only if blank: NA may be Namibia.
# Python has None for a gap, so there such text is refused, unless it is known to be a class.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
BOOLEANS = {"true": "True", "false": "False"}

FEW_LEVELS = 12  # so many numbers as text may well be doses or months, and each can have its own effect
FEW_ROWS = 5  # so many may all differ and still be categories
FEW_UNITS = 4
MOST_COMPARED = 100_000  # more categories than this were not typed by hand
SAMPLE = 2000  # distinct values that are enough to tell what a column holds

# These only recognise, so they are loose. Nothing is ever parsed by them. Each compiles when first used.
_CURRENCY = "$¢-¥₠-⃀฿"
_DIGITS = r"[.,]?\d(?:[\d.,'’_\s]*\d)?\.?(?:[eE][-+]?\d+)?"
_SIGNS = rf"(?:[A-Z]{{0,3}}[{_CURRENCY}]|[-+−–<>=≤≥~≈±('\s])*"
_UNIT = r"\s?(?:[^\d\s,.:/_-]\D{0,11}[23]?|-|±.*)?"
_SPAN = r"(?:\d+ ?(?:d|h|hrs?|m|min|s|ft|in|lbs?|oz|['\"]) ?){2,}"  # 3h 20m, or 5'11"
_as_quantity = partial(re.fullmatch, rf"{_SIGNS}{_DIGITS}{_UNIT}|{_SPAN}")
_as_number = partial(re.fullmatch, f"[-+−]?{_DIGITS}")
_after_a_word = partial(re.fullmatch, rf"([^\W\d]+\.?)(?:\s+|(?<=[A-Z]{{3}})(?=.*[.,]))([-+−]?{_DIGITS})")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?)"
)
_as_date = partial(
    re.match,
    rf"""(?:[a-z]{{3,9}},?\ )?(?:
        \d{{1,4}}[-/.]\d\d?[-/.](?:\d\d?|\d{{4}})(?:$|[T ,])
      | \d{{4}}[- ]{_MONTH} | \d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}(?:$|[-./, ]*\d) | {_MONTH}[-./ ]+\d
      | \d{{4}}[-/]\d\d$ | \d\d?/\d{{4}}$ | \d{{4}}[- ]?[QWM]\d\d?$ | Q\d[- ]\d{{4}}$
      | \d\d?\.?\ (?:de\ )?[^\W\d]{{3,10}}\.?\ (?:de\ )?(?:19|20)\d\d$ | \d{{4}}[年년]\ ?\d
      | (?:\d+\ days?,?\ )?\d\d?:\d\d)""",
    flags=re.IGNORECASE | re.VERBOSE,
)


def looks_like(levels: Sequence[str], rows: int, is_typed: bool = True) -> Literal["number", "date", "category"]:
    """What a column of text holds, from its distinct values that are not missing.

    Where columns have types, someone may have chosen text, so a few numbers that repeat are categories, and so are
    whole numbers that repeat. In a file, which has only text, one plain number makes a column of numbers.
    """
    sample = [level.strip()[:60] for level in levels[:: len(levels) // SAMPLE + 1]]
    are_many = len(levels) > FEW_LEVELS or len(levels) > max(FEW_ROWS, 0.75 * rows)

    def most(found: Collection[object]) -> bool:
        return 2 * len(found) > len(sample) and (len(found) > FEW_LEVELS or len(levels) > 0.75 * rows)

    if is_typed and not are_many:
        return "category"
    if is_typed and all(map(str.isdigit, levels)):
        is_padded = any(len(level) > 1 and level[0] == "0" for level in sample)
        return "number" if len(levels) > max(FEW_LEVELS, rows / 2) and not is_padded else "category"
    dates = list(filter(_as_date, sample))
    if most(dates) if is_typed else 2 * len(dates) > len(sample):
        return "date"
    quantities = list(filter(_as_quantity, sample))
    units = {"".join(filter(str.isalpha, quantity)) for quantity in quantities}  # "12 Main St" has too many
    if is_typed:
        are_numbers = most(quantities) and len(units) <= FEW_UNITS
    else:  # bands such as "<25", "25-29" and "30-35" are not
        are_numbers = 2 * len(quantities) > len(sample) or not levels or any(map(_as_number, sample))
    if are_numbers:
        return "number"
    worded = list(filter(None, map(_after_a_word, sample)))
    return "number" if are_many and most(worded) and _are_amounts(worded) else "category"


def _are_amounts(worded: list[re.Match[str]]) -> bool:
    """Whether they are like "CHF 64", "USD6.50" or "pH 7.2", and not like "Site 12", or "LOT 1" to "LOT 40"."""
    words, numbers = {found[1] for found in worded}, [found[2] for found in worded]
    if len(words) > FEW_UNITS:
        return False
    if not all(map(str.isdecimal, numbers)):
        return True
    is_counted = min(map(int, numbers)) <= 1 and max(map(int, numbers)) <= 1.25 * len(numbers)
    return not is_counted and all(re.fullmatch(r"[A-Z]{3}|(Rs|Rp|R|kr|Fr|zł)\.?", word) for word in words)


def odd_one(levels: Sequence[str]) -> str:
    """The value to show from a column of numbers or dates as text: the likeliest reason why it was not parsed."""
    plain = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?|\d{4}-\d\d-\d\d.*")
    return next((level for level in levels if not plain.fullmatch(level)), levels[len(levels) // 2])


def spelling(category: str) -> str:
    """One for all the ways in which programs save the same category: Unicode forms, outer spaces, TRUE and true."""
    text = category.strip()
    if not text.isascii():
        return unicodedata.normalize("NFC", text.replace("\N{NO-BREAK SPACE}", " "))
    return BOOLEANS.get(text.lower(), text)


def merged(levels: Iterable[str]) -> dict[str, str]:
    """By each spelling, the level that is written so, or else the first that has it. Blank ones are left out."""
    found: dict[str, str] = {}
    for level in levels:
        if (key := spelling(level)) == level or key not in found:
            found[key] = level
    found.pop("", None)
    return found


def _likeness(category: str) -> str:
    """The same for categories that differ by what may be a slip: case, spaces, a final full stop, leading zeros."""
    if not (category.isascii() and category.isprintable()):
        category = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", category)))
    bare = category.replace(" ", "").casefold().rstrip(".")
    return bare.lstrip("0") if bare.isdigit() else bare


def lookalikes(name: str | None, levels: Iterable[str]) -> str | None:
    """A warning of two that look alike. Only a user can merge them: they may be distinct, like genotypes Aa and aa."""
    seen: dict[str, str] = {}
    for level in islice(levels, MOST_COMPARED):
        if (first := seen.setdefault(_likeness(level), level)) != level:
            return f"column {name!r} has both {first!r} and {level!r}, which count as different"
    return None


def matched(new: Iterable[str], known: Sequence[str], loosely: bool) -> dict[str, str]:
    """For each new level that is not blank, the known one that it stands for, or else the first with its spelling.

    `loosely`, it may stand for one that only looks like it, unless the known ones differ in such ways themselves.
    """
    spelled, alike = merged(known), {_likeness(level): level for level in known} if loosely else {}
    alike = alike if len(alike) == len(known) else {}
    return {
        level: spelled.get(key) or alike.get(_likeness(level)) or spelled.setdefault(key, level)
        for level in new
        if (key := spelling(level))
    }
