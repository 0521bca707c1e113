"""Rows of a user's table, whatever its format."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from unprior.userio import limits
from unprior.userio.archives import Member, members
from unprior.userio.arrow import arrow_rows, shards_in
from unprior.userio.errors import UserError
from unprior.userio.headers import FIELDS as FIELDS
from unprior.userio.headers import ColumnFinder as ColumnFinder
from unprior.userio.headers import Record
from unprior.userio.headers import Row as Row
from unprior.userio.records import JsonRecords
from unprior.userio.sheets import csv_rows, excel_rows


def flat_rows(member: Member, columns: ColumnFinder, records: Iterable[tuple[str, Record]]) -> Iterator[Row]:
    for place, record in records:
        try:
            flat = list(columns.reshape(record)) if record else []
        except ValueError as error:
            raise UserError(f"{member}, {place}: {error}.") from None
        yield from (columns.fields(one, member, place) for one in flat)


def _json_lines(member: Member) -> Iterator[tuple[str, Record]]:
    decoder = msgspec.json.Decoder(Record)
    for line, text in enumerate(io.StringIO(member.text(limits.TABLE_LINE_BYTES), newline=None), 1):
        if text.strip():
            try:
                yield f"line {line}", decoder.decode(text)
            except msgspec.DecodeError as error:
                raise UserError(f"{member}, line {line}: {error}.") from None
            except RecursionError:
                raise limits.too_deep(f"{member}, line {line}") from None


def json_lines_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    return flat_rows(member, columns, _json_lines(member))


def json_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    file = JsonRecords(member)
    return flat_rows(member, columns, (pair for records in file.lists for pair in file.records(records)))


TABLE_READERS = {
    ".json": json_rows,
    ".csv": csv_rows,
    ".tsv": csv_rows,
    ".txt": csv_rows,
    ".xlsx": excel_rows,
    ".jsonl": json_lines_rows,
    ".ndjson": json_lines_rows,
    ".parquet": arrow_rows,
    ".arrow": arrow_rows,
}


def tables_in(path: Path, inner: str = "", encoding: str | None = None, side: str | None = None) -> list[Member]:
    """The file itself, a zip's tables, or a dataset's files. A zip's .txt files are notes, if not alone."""
    if path.is_dir():
        return shards_in(path, side)
    found = members(path, inner or f"({'|'.join(map(re.escape, TABLE_READERS))})$")
    return [replace(one, encoding=encoding) for one in [one for one in found if one.suffix != ".txt"] or found]


def is_filled(row: Row) -> bool:
    return any(value == value and value not in (None, "") for value in row[1].values())


def read_rows(member: Member, columns: ColumnFinder) -> Iterator[Row]:
    """Without those that are empty."""
    if member.suffix not in TABLE_READERS:
        raise UserError(f"{member}: tables are read from {', '.join(TABLE_READERS)}, plain, gzipped or zipped.")
    return filter(is_filled, TABLE_READERS[member.suffix](member, columns))
