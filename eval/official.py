"""The official JSON files: questions, annotations and results."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from unprior.userio import limits
from unprior.userio.archives import members
from unprior.userio.errors import UserError, examples
from unprior.userio.files import write_bytes
from unprior.userio.records import JsonRecords

QuestionId = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class GivenAnswer(msgspec.Struct, gc=False):
    answer: str


class Annotation(msgspec.Struct, gc=False):
    question_id: QuestionId
    answers: Annotated[list[GivenAnswer], msgspec.Meta(min_length=1, max_length=limits.ANSWERS)]
    image_id: int | str | None = None
    multiple_choice_answer: str | None = None
    question_type: str | None = None
    answer_type: str | None = None


class Result(msgspec.Struct, gc=False):
    question_id: QuestionId
    answer: str | int | float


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
