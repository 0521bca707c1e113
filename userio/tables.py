"""Rows of CSV, JSON Lines and Parquet files, as the fields of a question."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from unprior.userio import limits
from unprior.userio.archives import Member, members
from unprior.userio.errors import UserError, examples
from unprior.userio.records import JsonRecords

FIELDS = {
    "question": ("question",),
    "image": ("image", "image_id"),
    "answer": ("answer", "multiple_choice_answer"),
    "answers": ("answers",),
    "question_id": ("question_id",),
    "question_type": ("question_type",),
    "answer_type": ("answer_type",),
    "issimple": ("issimple",),
    "coco_split": ("coco_split",),
}
"""Each field, and the columns that hold it unless the recipe names another; the first one present is read."""
REQUIRED = ("question", "image")
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20

Row = tuple[str, dict[str, Any]]
"""Where a row is, such as "line 7", and its fields."""


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class ColumnFinder:
    """Finds each field's column, whatever its case and spacing."""

    def __init__(
        self,
        renamed: Mapping[str, str],
        fields: Mapping[str, Sequence[str]] = FIELDS,
        required: Sequence[str] = REQUIRED,
    ) -> None:
        """`renamed` is the recipe's `columns`. An empty name leaves a field's column unread."""
        self._renamed, self._fields, self.required = renamed, fields, required
        self._found: dict[tuple[str, ...], dict[str, str]] = {}

    @classmethod
    def all_of(cls, fields: Mapping[str, Sequence[str]]) -> "ColumnFinder":
        """For a table of something other than questions, which needs each of `fields`."""
        return cls({}, fields, list(fields))

    def find(self, header: Iterable[str]) -> dict[str, str]:
        """The column of each field that `header` has."""
        names = tuple(header)
        if names not in self._found:
            folded = {_fold(name): name for name in names if name.strip()}
            found = {field: folded[key] for field, name in self._renamed.items() if (key := _fold(name)) in folded}
            for field, usual in self._fields.items():
                free = [folded[name] for name in usual if name in folded and folded[name] not in found.values()]
                if free and field not in found and self._renamed.get(field) != "":
                    found[field] = free[0]
            self._found[names] = found
        return self._found[names]

    def names_read(self, field: str) -> set[str]:
        """The columns in which that field has been found so far."""
        return {_fold(found[field]) for found in self._found.values() if field in found}

    def require(self, header: Iterable[str], where: str) -> dict[str, str]:
        names = list(header)
        found = self.find(names)
        for field in self.required:
            if field not in found:
                advice = f'\nName the right one in the recipe: [questions] columns = {{ {field} = "..." }}'
                raise UserError(
                    f"{where}: no {self._renamed.get(field) or field!r} column among {examples(names, 12)}."
                    + advice * (self._fields is FIELDS)
                )
        return found

    def fields(self, record: Mapping[str, Any], member: Member, place: str) -> Row:
        found = self._found.get(tuple(record), {})
        if not all(field in found for field in self.required):
            found = self.require(record, f"{member}, {place}")
        return place, {field: record[name] for field, name in found.items()}


def _find_header(member: Member, text: str, columns: ColumnFinder) -> tuple[str, int]:
    """The delimiter, and how many lines stand above the header: the first line that names the required columns."""
    lines = islice(io.StringIO(text, newline=""), _ROWS_ABOVE_HEADER)
    guesses = [
        (next(csv.reader([line[:10_000]], delimiter=delimiter), []), delimiter, above)
        for above, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    if not any(cells for cells, _, _ in guesses):
        raise UserError(f"{member} is empty.")

    def likeness(cells: list[str]) -> tuple[int, bool]:
        return sum(field in columns.find(cells) for field in columns.required), sum(map(bool, cells)) > 1

    cells, delimiter, above = max(guesses, key=lambda guess: likeness(guess[0]))
    columns.require(cells, f"{member}, line {above + 1}")
    return delimiter, above


def csv_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    """Every cell is text: `None`, `NA` and `007` are answers like any other."""
    text = member.text(limits.TABLE_LINE_BYTES)
    delimiter, above = _find_header(member, text, columns)
    lines = islice(io.StringIO(text, newline=""), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        header = next(reader)
        found = columns.require(header, f"{member}, line {line}")
        for name in found.values():
            if [_fold(other) for other in header].count(_fold(name)) > 1:
                raise UserError(f"{member}, line {line}: two columns are named {name.strip()!r}.")
        positions = {field: header.index(name) for field, name in found.items()}
        named = max(index for index, name in enumerate(header) if name.strip()) + 1
        line = above + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != header:
                if len(cells) <= max(positions.values()) or any(cell.strip() for cell in cells[named:]):
                    raise UserError(
                        f"{member}, line {line}: {len(cells)} cells, where the header names {named}. "
                        f"Text that holds {delimiter!r} needs double quotes around it."
                    )
                yield f"line {line}", {field: cells[position] for field, position in positions.items()}
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{member}, line {line}: {error}. Is a double quote left open?") from None


def json_lines_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    decoder = msgspec.json.Decoder(dict[str, Any])
    for line, text in enumerate(io.StringIO(member.text(limits.TABLE_LINE_BYTES), newline=None), 1):
        if text.strip():
            try:
                record = decoder.decode(text)
            except msgspec.DecodeError as error:
                raise UserError(f"{member}, line {line}: {error}.") from None
            except RecursionError:
                raise limits.too_deep(f"{member}, line {line}") from None
            yield columns.fields(record, member, f"line {line}")


def parquet_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with member.open() as stream, pyarrow.parquet.ParquetFile(stream) as file:
            found = columns.require(file.schema_arrow.names, str(member))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
            wanted = [chunk for chunk in chunks if chunk.path_in_schema.partition(".")[0] in found.values()]
            if sum(chunk.total_uncompressed_size for chunk in wanted) > limits.WHOLE_FILE_BYTES:
                raise limits.too_large(member, "the unpacked size", limits.WHOLE_FILE_BYTES)
            batches = file.iter_batches(4096, columns=list(found.values()), use_threads=False)
            for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
                yield f"row {number}", {field: record[name] for field, name in found.items()}
    except pyarrow.ArrowException as error:
        raise UserError(f"{member} is not readable Parquet: {error}") from None


TABLE_READERS = {
    ".csv": csv_rows,
    ".tsv": csv_rows,
    ".jsonl": json_lines_rows,
    ".ndjson": json_lines_rows,
    ".parquet": parquet_rows,
}


def tables_in(path: Path, inner: str = "") -> list[Member]:
    """The file itself or, for a zip, its tables."""
    return members(path, inner or f"({'|'.join(map(re.escape, ('.json', *TABLE_READERS)))})$")


def read_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    """The rows of a table, or the records of a JSON file."""
    if member.suffix in TABLE_READERS:
        yield from TABLE_READERS[member.suffix](member, columns)
    elif member.suffix == ".json":
        file = JsonRecords(member)
        for number, record in (pair for records in file.lists for pair in file.decode(records, dict[str, Any])):
            yield columns.fields(record, member, f"record {number}")
    else:
        raise UserError(f"{member}: expected .json or {', '.join(TABLE_READERS)}, plain, gzipped or zipped.")
