"""A file of question ids."""

from pathlib import Path

from unprior.augment.readers.questions import as_question_id, as_text
from unprior.augment.readers.tables import Columns, Row, read_rows
from unprior.eval.official import JsonRecords
from unprior.store.archives import Member, members
from unprior.store.errors import UserError


def _rows(member: Member) -> list[Row]:
    if member.suffix == ".json":
        file = JsonRecords(member)
        kind = int | str | dict[str, object]
        values = [pair for records in file.lists[:1] for pair in file.decode(records, kind)]  # type: ignore[arg-type, var-annotated]
        return [(f"record {number}", one if isinstance(one, dict) else {"question_id": one}) for number, one in values]
    if member.suffix not in (".parquet", ".jsonl"):
        lines = [(number, line.strip()) for number, line in enumerate(member.text().splitlines(), 1) if line.strip()]
        if member.suffix == ".txt" or not lines or lines[0][1].isdigit():
            return [(f"line {number}", {"question_id": line}) for number, line in lines]
    return list(read_rows(member, Columns.all_of({"question_id": ("question_id",)})))


def read_ids(path: Path) -> set[int]:
    """One id a line, a JSON list of ids, or any file of questions or annotations."""
    ids = set()
    for member in members(path, r"\.(txt|json|jsonl|csv|tsv|parquet)$"):
        for place, fields in _rows(member):
            try:
                number = as_question_id(as_text(fields.get("question_id"), "question id"))
            except ValueError:
                number = None
            if number is None:
                raise UserError(f"{member}, {place}: {fields.get('question_id')!r} is no question id.")
            ids.add(number)
    if not ids:
        raise UserError(f"{path} holds no question ids.")
    return ids
