"""Questions with their photos, and the positive samples as text and pixels, for the trainers of pretrained models."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unprior.augment.features.photos import open_photo
from unprior.export.samples import SplitTable
from unprior.output.drawing import jpeg, only_boxes, portable
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.train.config import resolve
from unprior.userio.archives import Member
from unprior.userio.progress import progress, say

_ROWS_IN_A_GROUP = 200
_WHOLE = 0.95
"""A box with this share of the area is the photo itself, which a grid has as a region."""


class Sample(NamedTuple):
    row: int
    """In its split's table."""
    kind: str
    question: str
    photo: bytes


@dataclass(frozen=True)
class PhotoSamples:
    dataset: Dataset
    corpus: Corpus
    photos: Mapping[str, Member]
    destination: Path
    """Where the export will be, in full."""

    def _boxes(self, table: SplitTable, row: int, k: int) -> np.ndarray:
        """The top `k`, from 0 to 1."""
        assert self.corpus.features
        image = self.corpus.features.image(table["image_row"][row])
        boxes = image.boxes[table["regions"][row]] / (image.size * 2)
        return boxes[(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) < _WHOLE][:k]

    def samples(
        self, split: str, table: SplitTable, positives: bool = False, by_image: bool = True
    ) -> Iterator[Sample]:
        """Only train gets positives: val and test are for measuring."""
        positives, features = positives and split == "train", self.corpus.features
        has_boxes = positives and "regions" in table and features is not None and features.has_boxes
        if positives and (
            lacking := ["paraphrases"] * ("paraphrase" not in table) + ["regions with boxes"] * (not has_boxes)
        ):
            say(f"The dataset has no {' and no '.join(lacking)}, so those positive samples are left out.")
        k = resolve("vqa", self.dataset.train, {"method": "ddg"}).table()["k"] if has_boxes else 0
        images, last, photo = table["image_id"], "", b""
        with progress(split, len(images)) as advance:
            for row in sorted(range(len(images)), key=images.__getitem__) if by_image else range(len(images)):
                if images[row] != last:
                    last, photo = images[row], portable(self.photos[images[row]])
                yield Sample(row, "original", question := table["question"][row], photo)
                if positives and "paraphrase" in table and table["route"][row] != "unchanged":
                    for text in table["paraphrases"][row] if "paraphrases" in table else [table["paraphrase"][row]]:
                        yield Sample(row, "positive question", text, photo)
                if has_boxes and len(boxes := self._boxes(table, row, k)):
                    yield Sample(
                        row, "positive image", question, jpeg(only_boxes(open_photo(self.photos[last]), boxes))
                    )
                advance(1)


def write_parquet(path: Path, features: Mapping[str, Any], records: Iterable[Mapping[str, Any]]) -> int:
    """`features` are those of `datasets`. The rows that share a photo share its bytes. Returns the number of rows."""
    import datasets
    import pyarrow.parquet

    schema, rows, count = datasets.Features(features).arrow_schema, iter(records), 0
    path.parent.mkdir(parents=True, exist_ok=True)
    with pyarrow.parquet.ParquetWriter(path, schema, dictionary_pagesize_limit=1 << 30) as writer:
        while group := list(islice(rows, _ROWS_IN_A_GROUP)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))
            count += len(group)
    return count


def plain_name(dataset: Dataset) -> str:
    return re.sub(r"[^a-z0-9]+", "_", dataset.name.lower()).strip("_") or "unprior"
