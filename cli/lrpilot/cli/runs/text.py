"""Turning values into text, and keeping users' text from acting as anything else."""

import functools
import json
import re
import time
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import msgspec

# Controls, line and paragraph separators, bidi overrides and isolates, and stray bytes.
UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA_STARTS = ("=", "+", "-", "@")
UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


def printable(text: str) -> str:
    """One line for people. Controls, line breaks and bidi overrides become escapes such as \\n."""
    return UNSAFE.sub(lambda found: escape(found[0]), text)


def escape(character: str) -> str:
    return ascii(character)[1:-1]


def shorten(text: str, length: int) -> str:
    """From the middle, since the names in a sweep differ at their ends."""
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"


@functools.lru_cache(1024)
def json_text(text: str) -> msgspec.Raw:
    """In ASCII, because JSON itself lets C1 controls and bidi overrides reach a terminal."""
    return msgspec.Raw(json.dumps(text))


def json_texts(texts: Mapping[str, str | None]) -> msgspec.Raw:
    """An object whose keys and values are as `json_text` makes them."""
    return msgspec.Raw(json.dumps(dict(texts), sort_keys=True) if texts else "{}")


@functools.lru_cache(1024)
def cell_text(text: str) -> str:
    """As `printable`, but keeps tabs and line breaks, and puts ' before a would-be formula."""
    text = UNSAFE.sub(lambda found: found[0] if found[0] in "\t\r\n" else escape(found[0]), text)
    start = unicodedata.normalize("NFKC", text).lstrip()  # Some read a full-width = as =.
    return f"'{text}" if start.startswith(FORMULA_STARTS) or text[:1] in ("\t", "\r") else text


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def assignments(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(values.items()))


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
