"""The colour of each answer: the same on the whole page, and for a colour's name that colour."""

import zlib
from collections.abc import Mapping

import numpy as np

NAMED = {
    "red": "#b3261e",  # dark, and green is light, so that they differ without their hues
    "green": "#7fd48b",
    "blue": "#2f6fd6",
    "yellow": "#f7e463",
    "purple": "#7a3ba3",
    "black": "#222222",
    "white": "#fafafa",
    "orange": "#ef8a17",
    "pink": "#f2a2c0",
    "brown": "#8a5a33",
    "gray": "#9c9c9c",
    "grey": "#9c9c9c",
    "silver": "#b4b8bd",
    "tan": "#d2b48c",
    "gold": "#d4af37",
    "yes": "#0072b2",
    "no": "#f5c567",
}
_OTHERS = ("#4b3a82", "#9fd4f5", "#007a5a", "#f0b6d6", "#a34700", "#dcd46a", "#33606e", "#b9e2c4", "#8b2f62", "#c9c2f0")
_LUMA = (0.3, 0.59, 0.11)
_DARK = 140


def is_count(answer: str) -> bool:
    return answer.isascii() and answer.isdigit() and len(answer) < 9


def style_of(answer: str, ranks: Mapping[str, int]) -> str:
    """Give an answer its background, and a legible colour for text. Those of neighbouring `ranks` differ."""
    place = int(answer) if is_count(answer) else ranks.get(answer, zlib.crc32(answer.encode()))
    colour = NAMED.get(answer) or _OTHERS[place % len(_OTHERS)]
    is_dark = np.dot(list(bytes.fromhex(colour[1:])), _LUMA) < _DARK
    return f"background:{colour};color:{'#fff' if is_dark else '#000'}"
