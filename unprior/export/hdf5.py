"""One HDF5 file: a group for each split, and the features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from unprior.export.tables import SplitTable
from unprior.store import stage_names
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.features import FEATURES


def _array(values: list[Any]) -> np.ndarray:
    """Make an array. HDF5 has no ragged lists and no None: text is filled up with "", and numbers with -1."""
    is_list = any(isinstance(value, list) for value in values)
    items = (item for row in values for item in row or ()) if is_list else values
    is_text = any(isinstance(item, str) for item in items)
    blank = "" if is_text else -1
    if is_list:
        lists = [row or [] for row in values]
        width = max(map(len, lists))
        values = [row + [blank] * (width - len(row)) for row in lists]
    else:
        values = [blank if value is None else value for value in values]
    return np.array(values, dtype=h5py.string_dtype() if is_text else None)


def write(out: Path, dataset: Dataset, corpus: Corpus, splits: Mapping[str, SplitTable]) -> None:
    with h5py.File(out, "w") as file:
        file.attrs.update(dataset=msgspec.json.encode(dataset).decode(), note=dataset.remarks)
        for split, columns in splits.items():
            for name, values in columns.items():
                file.create_dataset(f"{split}/{name}", data=_array(values))
        if corpus.features:
            with h5py.File(corpus.artifacts[stage_names.FEATURES].path / FEATURES, "r", locking=False) as source:
                file.copy(source["/"], "features")
