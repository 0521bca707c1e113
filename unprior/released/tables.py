"""Reading and writing tables."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unprior.readers.fields import FIELDS, IN_A_RECIPE, REQUIRED
from unprior.readers.layouts import flatten
from unprior.readers.pictures import _pictures, pictures_of
from unprior.readers.questions import read_file
from unprior.store.datasets import Dataset
from unprior.store.questions import Questions
from unprior.userio.archives import Member
from unprior.userio.errors import UserError
from unprior.userio.headers import ColumnFinder, Record, Row
from unprior.userio.tables import TABLE_READERS, is_filled


class Columns(ColumnFinder):
    """Finds each field's column; by default, those of a question."""

    def __init__(
        self,
        renamed: Mapping[str, str],
        fields: Mapping[str, Sequence[str]] = FIELDS,
        required: Sequence[str] = REQUIRED,
    ) -> None:
        super().__init__(renamed, fields, required, IN_A_RECIPE if fields is FIELDS else "")


def flat_rows(member: Member, columns: ColumnFinder, records: Iterable[tuple[str, Record]]) -> Iterator[Row]:
    """Yield each question of the records, under the fields' names."""
    for place, record in filter(is_filled, records):
        try:
            questions = list(flatten(record))
        except ValueError as error:
            raise UserError(f"{member}, {place}: {error}.") from None
        for question in questions:
            yield columns.fields(question, member, place)


def _rows(suffix: str, member: Member, columns: ColumnFinder) -> Iterator[Row]:
    return flat_rows(member, columns, TABLE_READERS[suffix](member, columns))


def csv_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    return _rows(".csv", member, columns)


def excel_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    return _rows(".xlsx", member, columns)


def json_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    return _rows(".json", member, columns)


def json_lines_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    return _rows(".jsonl", member, columns)


def arrow_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    """Read Arrow or Parquet."""
    return _rows(".arrow", member, columns)


def as_picture(value: object) -> tuple[str, bytes | None]:
    """Return an image cell's name, and its content where it has that."""
    pictures = _pictures(value)
    if len(pictures) > 1:
        raise ValueError(f"it has {len(pictures)} images, and a question is about one")
    return pictures[0] if pictures else ("", None)


def image_name(fields: Mapping[str, Any]) -> str:
    """Name a row's picture. One that has no name in the table is named after its content."""
    return next((picture.name for picture in pictures_of(fields)), "")


class Truth(NamedTuple):
    questions: Questions
    task: str
    order: np.ndarray
    """Each question's place in the file."""
    columns: set[str]
    """Where the answers were found."""


def read_truth(path: Path, task: str | None, max_count: int, renamed: Mapping[str, str], encoding: str) -> Truth:
    file = read_file(path, renamed, encoding, task=task, max_count=max_count)
    return Truth(file.questions, file.task, file.order, file.finder.names_read("answer"))


def write_parquet(path: Path, features: Mapping[str, Any], records: Iterable[Mapping[str, Any]]) -> int:
    """Write the records, and count them. `features` are those of `datasets`."""
    import datasets

    from unprior.export.trl import _write_parquet

    return _write_parquet(path, datasets.Features(features).arrow_schema, records)


def plain_name(dataset: Dataset) -> str:
    return re.sub(r"[^a-z0-9]+", "_", dataset.name.lower()).strip("_") or "unprior"
