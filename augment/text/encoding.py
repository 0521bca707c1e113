"""Running a text encoder over many texts, each once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unprior.augment.memoised import Work, memoised_map
from unprior.augment.shards import Advance
from unprior.store.tables import read_table

Encode = Callable[[Sequence[str]], np.ndarray]
"""Gives (texts, width)."""


@dataclass(frozen=True)
class _Encoding(Work):
    encode: Encode

    value_type = np.ndarray
    shard_size = 2048

    def compute(self, loaded: None, items: Sequence[str], advance: Advance) -> np.ndarray:
        return self.encode(items).astype(np.float16)


def encode_once(
    texts: Sequence[str], encode: Encode, shards: Path, label: str, earlier: Iterable[Path] = (), key: str = "text"
) -> np.ndarray:
    """Return a float16 vector for each text. One that an `earlier` table has in its column `key` is not encoded."""
    known: dict[str, np.ndarray] = {}
    for table in map(read_table, earlier):
        known |= zip(table[key].tolist(), table["vector"], strict=True)
    by_length = sorted(set(texts), key=lambda text: (len(text), text))  # which fills the encoder's batches
    vectors = dict(memoised_map(by_length, _Encoding(encode), shards, label=label, known=known))
    return np.stack([vectors[text] for text in texts])
