"""The official JSON files: questions, annotations and results."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from unprior.store import limits
from unprior.store.archives import Member, members
from unprior.store.errors import UserError, examples
from unprior.store.files import write_bytes

QuestionId = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
T = TypeVar("T")


class Answer(msgspec.Struct, gc=False):
    answer: str


class Annotation(msgspec.Struct, gc=False):
    question_id: QuestionId
    answers: Annotated[list[Answer], msgspec.Meta(min_length=1, max_length=limits.ANSWERS)]
    image_id: int | str | None = None
    multiple_choice_answer: str | None = None
    question_type: str | None = None
    answer_type: str | None = None


class Result(msgspec.Struct, gc=False):
    question_id: QuestionId
    answer: str | int | float


class _Wrapped(msgspec.Struct):
    data_type: object = None
    questions: list[msgspec.Raw] | None = None
    annotations: list[msgspec.Raw] | None = None


class JsonRecords:
    """A bare list of records, as in VQA-CP, or VQA v2's object around one. Records are decoded one at a time."""

    def __init__(self, member: Member) -> None:
        self.member = member
        content = member.text().encode()
        try:
            with limits.nesting(member):
                document = msgspec.json.decode(content, type=list[msgspec.Raw] | _Wrapped)
        except msgspec.DecodeError as error:
            byte = re.search(r"\(byte (\d+)\)", str(error))
            line = content.count(b"\n", 0, int(byte[1]) if byte else None) + 1
            raise UserError(f"{member}, line {line}: {error}. (One record a line is named .jsonl.)") from None
        if isinstance(document, list):
            document = _Wrapped(questions=document)
        if document.questions is None and document.annotations is None:
            raise UserError(f'{member}: expected a list of records, or an object with "questions" or "annotations".')
        self.is_coco = document.data_type == "mscoco"
        self.lists = [records for records in (document.questions, document.annotations) if records]

    def decode(self, records: Sequence[msgspec.Raw], kind: type[T]) -> Iterator[tuple[int, T]]:
        """Each record, with its number from 1."""
        decoder = msgspec.json.Decoder(kind)
        for number, raw in enumerate(records, 1):
            try:
                yield number, decoder.decode(raw)
            except msgspec.DecodeError as error:
                raise UserError(f"{self.member}, record {number}: {error}.") from None
            except RecursionError:
                raise limits.too_deep(f"{self.member}, record {number}") from None


def read_results(path: Path) -> dict[int, str]:
    """A results file, as the answer to each question id."""
    results: list[Result] = []
    for member in members(path, r"\.json$"):
        file = JsonRecords(member)
        results += [result for records in file.lists for _, result in file.decode(records, Result)]
    if repeated := [one for one, count in Counter(result.question_id for result in results).items() if count > 1]:
        raise UserError(f"{path} answers {len(repeated):,} of its question ids more than once: {examples(repeated)}")
    if not results:
        raise UserError(f"{path} holds no results.")
    return {result.question_id: str(result.answer) for result in results}


def write_results(path: Path, question_ids: Sequence[int], answers: Sequence[str]) -> None:
    write_bytes(path, msgspec.json.encode(list(map(Result, question_ids, answers))))
