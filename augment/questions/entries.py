"""One file of questions or annotations, as checked records."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from unprior.eval.official import Annotation
from unprior.store.images import ImageId, image_id
from unprior.userio import limits
from unprior.userio.archives import Member, members
from unprior.userio.errors import UserError
from unprior.userio.records import JsonRecords
from unprior.userio.tables import TABLE_READERS, ColumnFinder, Row

_SUFFIXES = (".json", *TABLE_READERS)
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\})(\s+(?=['"{]))?""")
_TRUTH = {"": -1, "true": 1, "1": 1, "false": 0, "0": 0}


class Entry(msgspec.Struct, gc=False):
    """A question, an annotation (which has no `question`), or both in one. What a file leaves out is empty."""

    file: Member
    place: str
    question_id: int | None
    question: str | None
    image: str
    image_id: ImageId
    answer: str
    answers: tuple[str, ...]
    question_type: str
    answer_type: str
    simple: int = -1

    @property
    def where(self) -> str:
        return f"{self.file}, {self.place}"


def read_entries(path: Path, columns: ColumnFinder, source: str | None = None, inner: str = "") -> Iterator[Entry]:
    for member in members(path, inner or f"({'|'.join(map(re.escape, _SUFFIXES))})$"):
        if member.suffix == ".json":
            yield from _json_entries(member, columns, source)
        elif member.suffix in TABLE_READERS:
            for row in TABLE_READERS[member.suffix](member, columns):
                yield _entry(member, row, source)
        else:
            raise UserError(f"{member}: questions are read from {', '.join(_SUFFIXES)}, plain, gzipped or zipped.")


def _json_entries(member: Member, columns: ColumnFinder, source: str | None) -> Iterator[Entry]:
    file = JsonRecords(member)
    source = source or ("coco" if file.is_coco else None)
    for records in file.lists:
        _, first = next(file.decode(records, dict[str, Any]))
        if "answers" in first and "question" not in columns.find(first):
            for number, annotation in file.decode(records, Annotation):
                yield _annotation(member, f"record {number}", annotation, source)
        else:
            for number, record in file.decode(records, dict[str, Any]):
                yield _entry(member, columns.fields(record, member, f"record {number}"), source)


def _annotation(member: Member, place: str, annotation: Annotation, source: str | None) -> Entry:
    image = "" if annotation.image_id is None else str(annotation.image_id)
    return Entry(
        member,
        place,
        annotation.question_id,
        None,
        image,
        image_id(image, source),
        sys.intern(annotation.multiple_choice_answer or ""),
        tuple([sys.intern(given.answer) for given in annotation.answers]),
        sys.intern(annotation.question_type or ""),
        sys.intern(annotation.answer_type or ""),
    )


def _entry(member: Member, row: Row, source: str | None) -> Entry:
    place, fields = row

    def text(field: str) -> str:
        return as_text(fields.get(field), field)

    try:
        if fields["question"] is None:
            raise ValueError("the question is null")
        if len(question := text("question")) > limits.QUESTION_CHARACTERS:
            raise ValueError(f"the question is over the limit of {limits.QUESTION_CHARACTERS:,} characters")
        if isinstance(fields["image"], dict):  # a Hugging Face image column
            fields["image"] = fields["image"].get("path")
        if not (image := text("image")):
            raise ValueError("the image is empty")
        if text("issimple").lower() not in _TRUTH:
            raise ValueError(f"issimple is {text('issimple')!r}, not true or false")
        if isinstance(fields.get("answer"), list) and "answers" not in fields:
            fields["answers"] = fields.pop("answer")
        answer = text("answer")
        return Entry(
            member,
            place,
            as_question_id(text("question_id")),
            question,
            image,
            image_id(image, source or ("coco" if fields.get("coco_split") else None)),
            answer,
            _answers(fields.get("answers")) or ((answer,) if answer else ()),
            text("question_type"),
            text("answer_type"),
            _TRUTH[text("issimple").lower()],
        )
    except ValueError as error:
        raise UserError(f"{member}, {place}: {error}.") from None


def as_text(value: object, field: str) -> str:
    if isinstance(value, str):
        return value.replace("\0", "").strip().replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")
    if value is None or value != value:  # data frames write a missing number as NaN
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    raise ValueError(f"the {field} is a {type(value).__name__}, not text or a number")


def as_list(value: object) -> list[Any]:
    """A list as it is; a cell that spells one, as JSON, Python or NumPy do; and anything else as a list of one."""
    if isinstance(value, str) and re.fullmatch(r"\s*\[.*\]\s*", value, re.DOTALL):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value, type=list)
        with (
            suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError),
            warnings.catch_warnings(action="ignore"),
        ):
            # NumPy puts no comma between texts, and Python would join them into one.
            return list(ast.literal_eval(_QUOTED.sub(lambda found: found[1] + "," * bool(found[2]), value.strip())))
    return value if isinstance(value, list) else [value]


def as_question_id(text: str) -> int | None:
    if not text:
        return None
    if re.fullmatch(r"-?[0-9]{1,19}(\.0+)?", text) and abs(number := int(text.partition(".")[0])) < 2**63:
        return number
    raise ValueError(
        f"the question id {text!r} is not a whole number, which the official results format needs. "
        'To have ids derived instead, set [questions] columns = { question_id = "" }'
    )


def _answers(value: object) -> tuple[str, ...]:
    """A list of answers or of official answer records; in a CSV cell, the same as JSON."""
    if isinstance(value, str) and value.strip():
        try:
            value = msgspec.json.decode(value, type=list)
        except (msgspec.DecodeError, RecursionError):
            raise ValueError(
                f'answers is {value[:40]!r}, not a JSON list such as ["red", "pink"]; a single one goes under "answer"'
            ) from None
    if not isinstance(value, list):
        if as_text(value, "answers"):
            raise ValueError('answers is not a list; a single one goes under "answer"')
        return ()
    given = [item.get("answer") if isinstance(item, dict) else item for item in value]
    if len(given) > limits.ANSWERS:
        raise ValueError(f"{len(given):,} answers are over the limit of {limits.ANSWERS}")
    if None in given:
        raise ValueError("one of the answers is null")
    return tuple(sys.intern(as_text(item, "answer")) for item in given)
