"""Turning values into text, and keeping users' text from acting as anything else."""

import functools
import json
import time
import unicodedata
from collections.abc import Iterator, Sequence

import msgspec

JOINERS = "\u200c\u200d"  # Invisible, but part of Persian and Indic spelling, and of emoji.
FORMULA_STARTS = ("=", "+", "-", "@")
UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def printable(text: str) -> str:
    """One line for people. Controls, line breaks and bidi overrides become escapes such as \\n."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in JOINERS or unicodedata.category(c) == "Zs" else escape(c)
        for c in text
    )


def escape(character: str) -> str:
    return ascii(character)[1:-1]


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


@functools.lru_cache(1024)
def json_text(text: str) -> msgspec.Raw:
    """In ASCII, because JSON itself lets C1 controls and bidi overrides reach a terminal."""
    return msgspec.Raw(json.dumps(text))


def cell_text(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would take it for a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip()  # Some read a full-width = as =.
    return f"'{text}" if start.startswith(FORMULA_STARTS) or text[:1] in ("\t", "\r") else text


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def ago(moment: float) -> str:
    seconds = time.time() - moment
    unit = next((unit for unit, size in UNIT_SECONDS.items() if seconds >= 2 * size), "s")
    return f"{max(0, int(seconds / UNIT_SECONDS[unit]))}{unit} ago"


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Aligned lines; a rich table takes seconds for 10,000 rows.

    Put users' text last, where its width and direction cannot disturb the other columns.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
