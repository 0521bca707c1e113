"""One HDF5 file: a group for each split, and the features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from unprior.export.samples import SplitTable
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.features import FEATURES


def _array(values: list[Any]) -> np.ndarray:
    """Lists are padded: those of text with empty text, those of numbers with -1."""
    is_text = any(isinstance(next(iter(one), 0) if isinstance(one, list) else one, str) for one in values)
    if isinstance(values[0], list):
        width = max(map(len, values))
        values = [row + ["" if is_text else -1] * (width - len(row)) for row in values]
    return np.array(values, dtype=h5py.string_dtype() if is_text else None)


def write(out: Path, dataset: Dataset, corpus: Corpus, splits: Mapping[str, SplitTable]) -> None:
    with h5py.File(out, "w") as file:
        file.attrs.update(dataset=msgspec.json.encode(dataset).decode(), note=dataset.remarks)
        for split, columns in splits.items():
            for name, values in columns.items():
                file.create_dataset(f"{split}/{name}", data=_array(values))
        if corpus.features:
            with h5py.File(corpus.artifacts["features"].path / FEATURES, "r", locking=False) as source:
                file.copy(source["/"], "features")
