"""The `questions` stage: users' files as one table of questions with their answers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from unprior.eval.answers import answer_type, normaliser
from unprior.eval.text import question_type
from unprior.eval.vqa import FEWEST_ANNOTATORS
from unprior.readers.counts import MAX_COUNT, as_count, check_count
from unprior.readers.entries import Entry, finder, read_entries
from unprior.readers.results import BY_OPTION
from unprior.store.artifacts import Statistics
from unprior.store.questions import SPLITS, Questions, encode_answers
from unprior.store.tables import texts
from unprior.userio.errors import UserError, examples, suggest
from unprior.userio.files import digest
from unprior.userio.headers import FIELDS
from unprior.userio.progress import progress, say
from unprior.userio.settings import Files, Settings, SourceFile, source_files


class QuestionSettings(Settings, frozen=True):
    train: Files = ()
    val: Files = ()
    test: Files = ()
    columns: dict[str, str] = {}  # noqa: RUF012 - msgspec copies an empty default
    answers: Literal["official", "exact"] = "official"
    """How answers are compared. The official way drops punctuation and articles, so B+ is B-."""

    added = ("answers",)

    def __post_init__(self) -> None:
        for field in self.columns:
            if field not in FIELDS:
                raise ValueError(f"columns.{field} is no field of a question. {suggest(field, FIELDS)}".rstrip("."))

    def files(self, side: str) -> list[SourceFile]:
        return source_files(getattr(self, side))


class CountQuestionSettings(QuestionSettings, frozen=True):
    max_count: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = MAX_COUNT


def read_questions(
    settings: QuestionSettings, locate: Callable[[str], Path] = Path, inner: Callable[[str], str] = lambda _: ""
) -> Questions:
    """Read, pair and check every file. `locate` turns a name in the settings into a path.

    `inner` gives the pattern of its name in a zip that holds other files too.
    """
    columns = finder(settings.columns)
    sides: dict[str, list[Entry]] = {}
    with progress("questions", sum(len(settings.files(side)) for side in SPLITS) + 1) as advance:
        for side in SPLITS:
            entries: list[Entry] = []
            for file in settings.files(side):
                before = len(entries)
                entries += read_entries(locate(file.path), columns, file.source, inner(file.path), file.encoding, side)
                if len(entries) == before:
                    raise UserError(f"{locate(file.path)} holds no questions.")
                advance(1)
            sides[side] = _pair(_labelled(entries, side == "test"), answers_optional=side == "test")
        questions = _table(sides, getattr(settings, "max_count", None))
    return questions.with_exact_answers() if settings.answers == "exact" else questions


def _labelled(entries: list[Entry], answers_optional: bool = False) -> list[Entry]:
    unlabelled = [entry.where for entry in entries if entry.is_unlabelled]
    if not unlabelled or (answers_optional and len(unlabelled) == len(entries)):
        return entries
    if len(unlabelled) == len(entries):
        raise UserError(f"{unlabelled[0]}: no answer, as in all its other rows.")
    say(
        f"Leaving out {len(unlabelled):,} of {len(entries):,} questions, with an empty label or no image: "
        f"{examples(unlabelled, 3)}"
    )
    return [entry for entry in entries if not entry.is_unlabelled]


class Truth(NamedTuple):
    questions: Questions
    task: str
    order: np.ndarray
    """Each question's place in the file."""
    columns: set[str]
    """Where the answers were found."""


def read_truth(path: Path, task: str | None, max_count: int, renamed: Mapping[str, str], encoding: str) -> Truth:
    """One file's answers, for scoring: official annotations, or any table of questions with answers.

    The task is by default counting if every question has one answer, and that a count.
    """
    columns = finder(renamed, (), BY_OPTION)
    if not (entries := list(read_entries(path, columns, encoding=encoding, side="test"))):
        raise UserError(f"{path} holds no annotations.")
    for place, entry in enumerate(entries):
        entry.question, entry.position = entry.question or "", place if entry.position is None else entry.position
    if unanswered := [entry for entry in entries if not entry.answers and not entry.is_unlabelled]:
        raise UserError(
            f"{unanswered[0].where}: no answer. Scoring needs the annotations. {BY_OPTION.format('answer')}"
        )
    entries = _labelled(entries)
    if task is None:
        is_counting = all(len(one.answers) == 1 and as_count(one.answers[0], max_count) for one in entries)
        task = "count" if is_counting else "vqa"
    questions = _table({"train": [], "val": [], "test": entries}, max_count if task == "count" else None)
    order = np.array([one.position for one in sorted(entries, key=lambda one: one.question_id or 0)])
    return Truth(questions, task, order, columns.names_read("answer"))


def read_annotations(path: Path, task: str | None = None, max_count: int = MAX_COUNT) -> tuple[Questions, str]:
    return read_truth(path, task, max_count, {}, "utf-8")[:2]


def merged_answers(questions: Questions, predictions: Iterable[str] = ()) -> str:
    """A sentence on the answers that count as one, unless they are a crowd's, for which the official rule was made."""
    own = questions.answers[(questions.answers >= 0).sum(axis=1) < FEWEST_ANNOTATORS]
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    normalise = normaliser(questions)
    for answer in [*questions.answer_texts[np.unique(own[own >= 0])], *sorted(set(predictions) if len(own) else ())]:
        groups[normalise(answer)].setdefault(" ".join(answer.casefold().split()).rstrip(".!"), answer)
    merged = [list(group.values()) for group in groups.values() if len(group) > 1]
    merged.sort(key=lambda group: all(one.replace(" ", "").isalnum() for one in group))
    named = [" = ".join(map(repr, group[:5])) for group in merged]
    return f"these count as one answer: {examples(named, 8)}." if merged else ""


def _by_id(entries: Iterator[Entry], kind: str) -> dict[int | None, Entry]:
    found: dict[int | None, Entry] = {}
    for entry in entries:
        if (first := found.setdefault(entry.question_id, entry)) is not entry:
            raise UserError(f"{entry.where}: duplicate {kind} id {entry.label}, first seen in {first.where}.")
    return found


def _pair(entries: list[Entry], answers_optional: bool) -> list[Entry]:
    """The questions of one side, each with its annotation's answers."""
    questions = [entry for entry in entries if entry.question is not None]
    annotations = _by_id((entry for entry in entries if entry.question is None), "annotation question")
    named = _by_id((entry for entry in questions if entry.question_id is not None), "question")
    if strays := [annotation for key, annotation in annotations.items() if key not in named]:
        raise UserError(
            f"{strays[0].where}: the annotation for question id {strays[0].label} has no question "
            f"({len(strays):,} such annotations). List the matching questions file beside it."
        )
    for key, annotation in annotations.items():
        question = named[key]
        if annotation.image and not _same_image(annotation, question):
            raise UserError(
                f"{annotation.where}: question id {key} is about image {annotation.image} here, "
                f"but about {question.image} in {question.where}."
            )
        question.answer, question.answers = annotation.answer, annotation.answers
        question.question_type, question.answer_type = annotation.question_type, annotation.answer_type
    unanswered = [entry for entry in questions if not entry.answers]
    if unanswered and not (answers_optional and len(unanswered) == len(questions)):
        first = unanswered[0]
        label = "the question" if first.question_id is None else f"question id {first.label}"
        advice = "Test questions have answers either all or none." if answers_optional else ""
        if len(unanswered) == len(questions):
            advice = 'List the annotations file too, or name the column: [questions] columns = { answer = "..." }'
        raise UserError(
            f"{first.where}: {label} has no {'annotation' if annotations else 'answer'} "
            f"({len(unanswered):,} of {len(questions):,} questions). {advice}".rstrip()
        )
    return questions


def _same_image(annotation: Entry, question: Entry) -> bool:
    return annotation.image == question.image or annotation.image_id.id == question.image_id.id


def _derive_ids(sides: dict[str, list[Entry]]) -> None:
    """Give each question without an id one from its image, its text and its ordinal among repeats.

    The answer only orders repeats, and test comes first: a test file gets the same ids with and without its answers,
    and alone or beside other files. The ids have 52 bits, which every JSON reader holds exactly.
    """
    seen: Counter[tuple[str, str | None]] = Counter()
    for side in reversed(SPLITS):
        unnamed = (entry for entry in sides[side] if entry.question_id is None)
        for entry in sorted(unnamed, key=lambda one: (one.answers, one.answer, one.image, one.simple)):
            content = (entry.image_id.id, entry.question)
            entry.question_id = int(digest([*content, seen[content]])[:13], 16)
            seen[content] += 1


def _table(sides: dict[str, list[Entry]], max_count: int | None) -> Questions:
    """With `max_count`, the answers are counts."""
    counts = []
    if max_count is not None:
        counts = [str(count) for count in range(max_count + 1)]
        for entry in (entry for entries in sides.values() for entry in entries):
            check_count(entry, max_count)
    _derive_ids(sides)
    _by_id((entry for entries in sides.values() for entry in entries), "question")
    labelled = [(entry, side) for side, entries in sides.items() for entry in entries]
    labelled.sort(key=lambda pair: pair[0].question_id or 0)
    rows = [entry for entry, _ in labelled]
    majority = [row.majority() for row in rows]
    answers, answer_texts = encode_answers([row.answers for row in rows], counts)
    type_of_question, type_of_answer = cache(question_type), cache(answer_type)
    return Questions(
        question_id=np.array([row.question_id for row in rows], dtype=np.int64),
        question=texts([row.question for row in rows]),
        image=texts([row.image for row in rows]),
        image_id=texts([row.image_id.id for row in rows]),
        image_is_bare=np.array([row.image_id.bare for row in rows], dtype=bool),
        answer=texts(majority),
        answers=answers,
        question_type=texts([row.question_type or type_of_question(row.question or "") for row in rows]),
        answer_type=texts(
            [row.answer_type or (answer and type_of_answer(answer)) for row, answer in zip(rows, majority, strict=True)]
        ),
        simple=np.array([row.simple for row in rows], dtype=np.int8),
        side=texts([side for _, side in labelled]),
        answer_texts=answer_texts,
        source_id=texts([row.source_id for row in rows] * any(row.source_id for row in rows)),
    )


def build_questions(questions: Questions, out: Path) -> Statistics:
    questions.write(out)
    if merged := merged_answers(questions):
        say(f'Warning: {merged} To keep them apart, set questions.answers = "exact".')
    return {"questions": len(questions), "images": len(set(questions.image_id.tolist()))}
