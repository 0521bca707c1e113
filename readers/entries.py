"""One file of questions, annotations or results, as checked records."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from unprior.eval.answers import normalise
from unprior.eval.official import Annotation
from unprior.readers.cells import UNLISTED, as_answers, as_question_id, as_text, image_name
from unprior.readers.shapes import LOOSE_ID, POSITION, reshape
from unprior.store.images import ImageId, image_id
from unprior.userio import limits
from unprior.userio.archives import Member
from unprior.userio.errors import UserError
from unprior.userio.headers import FIELDS, IN_A_RECIPE, REQUIRED, ColumnFinder, Row
from unprior.userio.records import JsonRecords
from unprior.userio.tables import flat_rows, is_filled, read_rows, tables_in

_TRUTH = {"": -1, "true": 1, "1": 1, "false": 0, "0": 0}
_TYPED = (".json", ".jsonl", ".ndjson", ".parquet", ".arrow")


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
    source_id: str = ""
    """The id as it was written, where that was text."""
    position: int | None = None
    is_unlabelled: bool = False
    """Whether the file says outright that it has no answer to give."""
    has_loose_id: bool = False

    @property
    def where(self) -> str:
        return f"{self.file}, {self.place}"

    @property
    def label(self) -> int | str | None:
        return self.source_id or self.question_id

    def majority(self) -> str:
        """The commonest answer. The one that the file names only breaks ties: some files name the first."""
        if self.answer and 2 * self.answers.count(self.answer) >= len(self.answers):
            return self.answer
        given = [answer for answer in self.answers if answer != UNLISTED]
        commonest = max(given, key=given.count, default=self.answer)
        votes = list(map(normalise, given))
        is_tied = self.answer and votes.count(normalise(self.answer)) >= votes.count(normalise(commonest))
        return self.answer if is_tied else commonest


def finder(
    renamed: Mapping[str, str],
    required: Sequence[str] = REQUIRED,
    advice: str = IN_A_RECIPE,
    fields: Mapping[str, Sequence[str]] = FIELDS,
) -> ColumnFinder:
    own = {"position": (POSITION,)} | ({} if "question_id" in renamed else {"loose_id": (LOOSE_ID,)})
    return ColumnFinder(renamed, {**fields, **own}, required, advice, reshape)


def read_entries(
    path: Path,
    columns: ColumnFinder,
    source: str | None = None,
    inner: str = "",
    encoding: str = "utf-8",
    side: str | None = None,
) -> Iterator[Entry]:
    for member in tables_in(path, inner, encoding, side):
        if member.suffix == ".json":
            entries = list(_json_entries(member, columns, source))
        else:
            entries = [_entry(member, row, source, columns) for row in read_rows(member, columns)]
        if any(one.has_loose_id for one in entries) and len({one.question_id for one in entries}) < len(entries):
            entries = [msgspec.structs.replace(one, question_id=None, source_id="") for one in entries]
        if any(one.source_id for one in entries):  # then 15300877, beside 07100231, is text too
            for one in entries:
                one.source_id = "" if one.label is None else str(one.label)
        yield from entries


def _json_entries(member: Member, columns: ColumnFinder, source: str | None) -> Iterator[Entry]:
    file = JsonRecords(member)
    source = source or ("coco" if file.is_coco else None)
    for records in file.lists:
        _, first = next(file.records(records))
        if "answers" in first and "question" not in columns.find(first) and "question_id" in first:
            for number, annotation in file.decode(records, Annotation):
                yield _annotation(member, f"record {number}", annotation, source)
        else:
            for row in filter(is_filled, flat_rows(member, columns, file.records(records))):
                yield _entry(member, row, source, columns)


def _identify(value: object, member: Member) -> tuple[int | None, str]:
    number = as_question_id(text := as_text(value, "question id"))
    is_text = (isinstance(value, str) and member.suffix in _TYPED) or text.partition(".")[0] != str(number)
    return number, text * is_text


def _annotation(member: Member, place: str, annotation: Annotation, source: str | None) -> Entry:
    def text(value: object) -> str:
        return sys.intern(value if isinstance(value, str) else as_text(value, "answer"))

    image = "" if annotation.image_id is None else str(annotation.image_id)
    own = annotation.question_id
    number, written = (own, "") if isinstance(own, int) else _identify(own, member)
    return Entry(
        member,
        place,
        number,
        None,
        image,
        image_id(image, source),
        text(annotation.multiple_choice_answer),
        tuple([text(getattr(given, "answer", given)) for given in annotation.answers]),
        text(annotation.question_type),
        text(annotation.answer_type),
        source_id=written,
    )


def _entry(member: Member, row: Row, source: str | None, columns: ColumnFinder) -> Entry:
    place, fields = row

    def text(field: str) -> str:
        return as_text(fields.get(field), field)

    try:
        listed, answers = as_answers(fields.get("answer")), as_answers(fields.get("answers"))
        if answers is None and text("answers"):
            raise ValueError(
                f'answers is {text("answers")[:40]!r}, not a list such as ["red", "pink"]; '
                'a single one goes under "answer"'
            )
        answer, is_unlabelled = text("answer") if listed is None else "", fields.get("answer") in ({}, "{}")
        question, image = text("question"), image_name(fields)
        for field, value in (("question", question), ("image", image)):
            if not value and field in columns.required and not is_unlabelled:
                raise ValueError(f"the {field} is empty")
        if len(question) > limits.QUESTION_CHARACTERS and "question" in columns.required:
            raise ValueError(f"the question is over the limit of {limits.QUESTION_CHARACTERS:,} characters")
        if text("issimple").lower() not in _TRUTH:
            raise ValueError(f"issimple is {text('issimple')!r}, not true or false")
        number, written = _identify(fields.get("question_id", fields.get("loose_id")), member)
        return Entry(
            member,
            place,
            number,
            question,
            image,
            image_id(image, source or ("coco" if fields.get("coco_split") else None)),
            answer,
            answers or listed or ((answer,) if answer else ()),
            text("question_type"),
            text("answer_type"),
            _TRUTH[text("issimple").lower()],
            written,
            int(text("position")) if text("position") else None,
            is_unlabelled,
            "loose_id" in fields,
        )
    except ValueError as error:
        raise UserError(f"{member}, {place}: {error}.") from None
