"""Anyone's predictions, read as questions are, and paired with the questions that they answer."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unprior.eval.text import words
from unprior.readers.entries import Entry, finder, read_entries
from unprior.store.questions import Questions
from unprior.userio.errors import UserError, examples, suggest
from unprior.userio.headers import FIELDS

BY_OPTION = "Name the right one, as in --columns {}=NAME."
_PREDICTIONS = ("prediction", "pred", "predicted", "predicted_answer", "model_answer", "response", "output")


def parse_columns(arguments: Sequence[str]) -> dict[str, str]:
    """`field=column`, several times or with commas between."""
    found = {}
    for part in (part for argument in arguments for part in argument.strip("{} ").split(",")):
        field, equals, name = (one.strip(" \"'") for one in part.partition("="))
        if not equals or field not in (*FIELDS, "prediction"):
            raise UserError(f"--columns takes field=column, not {part!r}. {suggest(field, [*FIELDS, 'prediction'])}")
        found[field] = name
    return found


class Results(NamedTuple):
    path: Path
    entries: list[Entry]
    columns: set[str]
    """Where the predictions were found."""


def read_predictions(path: Path, renamed: Mapping[str, str] | None = None, encoding: str = "utf-8") -> Results:
    """Where a table has both a prediction and an answer, the answer is the true one, and is not read."""
    own = dict(renamed or {})
    names: tuple[str, ...] = (*_PREDICTIONS, own.pop("answer", "answer"), "answer", "text")
    own = {field: name for field, name in own.items() if field != "answers"}
    if "prediction" in own:
        names = (own.pop("prediction"),)
    keys = {field: FIELDS[field] for field in ("image", "image_name")}
    fields = {"answer": names, "question": ("question",), "question_id": (*FIELDS["question_id"], "id"), **keys}
    columns = finder(own, ["answer"], BY_OPTION.format("prediction"), fields)
    if not (entries := list(read_entries(path, columns, encoding=encoding))):
        raise UserError(f"{path} holds no results.")
    for entry in entries:
        if len(entry.answers) > 1:
            raise UserError(f"{entry.where}: {len(entry.answers)} predictions, where a question takes one.")
        entry.answer = "".join(entry.answers)
    return Results(path, entries, columns.names_read("answer"))


def read_results(path: Path) -> dict[int, str]:
    """A results file, as the answer to each question id."""
    return {one.question_id: one.answer for one in read_predictions(path).entries if one.question_id is not None}


class Paired(NamedTuple):
    answers: dict[int, str]
    """By question id."""
    strays: list[Entry]
    """The results that answer none of the questions."""


def _keys(
    results: Results, questions: Questions, order: np.ndarray
) -> tuple[Callable[[Entry], Hashable], list[Hashable]]:
    """What a result and a question have in common: the id, else the place in the split, else the image and the text."""
    entries, images = results.entries, questions.image_id.tolist()
    if all(one.question_id is not None for one in entries):
        return lambda one: one.question_id, questions.question_id.tolist()
    if all(one.position is not None for one in entries):
        return lambda one: one.position, order.tolist()
    if lacking := next((one for one in entries if not one.image), None):
        raise UserError(f"{lacking.where}: no question id and no image. {BY_OPTION.format('question_id')}")
    if all(one.question for one in entries) and all(questions.question):
        texts = (tuple(words(text)) for text in questions.question.tolist())
        return lambda one: (one.image_id.id, tuple(words(one.question or ""))), list(zip(images, texts, strict=True))
    return lambda one: one.image_id.id, images


def pair(results: Results, questions: Questions, order: np.ndarray | None = None) -> Paired:
    """`order` is each question's place in its file; by default they are in order."""
    key_of, keys = _keys(results, questions, np.arange(len(questions)) if order is None else order)
    rows: dict[Hashable, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    given: dict[Hashable, list[Entry]] = defaultdict(list)
    for entry in results.entries:
        given[key_of(entry)].append(entry)
    paired = Paired({}, [])
    for key, entries in given.items():
        first, own = entries[0], rows.get(key, [])
        if len(entries) > 1 and (len(entries) > len(own) or len({one.answer for one in entries}) > 1):
            raise UserError(
                f"{results.path} answers a question more than once: {examples([one.place for one in entries])}"
            )
        if len(own) > len(entries) and not isinstance(key, tuple):
            raise UserError(f"{first.where}: no question id, and the image {first.image} has {len(own)} questions.")
        paired.strays.extend(entries * (not own))
        for row in own:
            asked = " ".join(words(questions.question[row]))
            if first.question_id is None and first.question and asked not in " ".join(words(first.question)):
                raise UserError(
                    f"{first.where} answers {first.question!r:.80}, but that row asks {questions.question[row]!r}."
                )
            paired.answers[int(questions.question_id[row])] = _as_annotated(first.answer, questions, row)
    return paired


def _as_annotated(answer: str, questions: Questions, row: int) -> str:
    """A number that passed through a data frame is 2 in one file and 2.0 in the other."""
    if number := re.fullmatch(r"(-?[0-9]+)(\.0+)?", answer):
        given = [questions.answer_texts[one] for one in questions.answers[row].tolist() if one >= 0]
        if answer not in given and (len(given) == 1 or not number[2]):
            return next((one for one in given if re.fullmatch(rf"{number[1]}(\.0+)?", one)), answer)
    return answer


def name_of(entry: Entry) -> object:
    return next(one for one in (entry.label, entry.position, entry.image) if one is not None)
