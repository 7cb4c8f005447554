"""Labels in any script. Matplotlib's own font would draw many as rows of equal boxes."""

import functools

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from lrpilot.cli.runs.text import escape

OWN_FAMILY = "DejaVu Sans"


def legible(label: str) -> tuple[str, list[str]]:
    """The label and the font families that it needs. What no font has becomes an escape."""
    families = {character: _family_with(character) for character in label}
    text = "".join(c if families[c] else escape(c) for c in label)
    return text, list(dict.fromkeys([OWN_FAMILY, *filter(None, families.values())]))


@functools.cache
def _family_with(character: str) -> str | None:
    regular = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.weight == 400 and font.style == "normal" and "Last Resort" not in font.name
    }
    for family in (OWN_FAMILY, *sorted(regular)):
        if _font(family).get_char_index(ord(character)):
            return family
    return None


@functools.cache
def _font(family: str) -> FT2Font:
    wanted = font_manager.FontProperties(family=[family])
    return font_manager.get_font(font_manager.findfont(wanted))
