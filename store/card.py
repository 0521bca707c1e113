"""`model.json`: all that rebuilding a trained model takes, besides its weights. Reading it needs no torch."""

from pathlib import Path

import msgspec

from unprior.store.files import read_versioned
from unprior.store.settings import Table, TaskName

CARD_FILE = "model.json"


class Sizes(msgspec.Struct, frozen=True):
    """The sizes that come from the data."""

    words: int
    word_width: int
    region_width: int
    answers: int
    sentence_width: int = 0
    """That of the stored sentence vectors, or of the skip-thought GRU."""


class Card(msgspec.Struct, frozen=True):
    format: int
    task: TaskName
    model: str
    settings: Table
    sizes: Sizes
    words: list[str]
    answers: list[str]


def read_card(folder: Path) -> Card:
    return read_versioned(folder / CARD_FILE, Card)
