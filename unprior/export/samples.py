"""A dataset's splits as plain columns, which every format writes in its own way."""

from typing import Any

import numpy as np

from unprior.eval.text import tokenise
from unprior.store.corpus import Corpus
from unprior.store.questions import SPLITS
from unprior.userio.errors import UserError

SplitTable = dict[str, list[Any]]
OWN_COLUMNS = (
    "question_id",
    "image",
    "image_id",
    "image_row",
    "question",
    "issimple",
    "answer",
    "answers",
    "question_type",
    "answer_type",
)
"""Those of the questions themselves."""


def draw_others(keys: list[Any], random: np.random.Generator) -> np.ndarray | None:
    """For each row, another one drawn evenly from those with a different key; None if all keys are the same."""
    _, groups, sizes = np.unique(np.array(keys, dtype=object), return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    starts = (sizes.cumsum() - sizes)[groups]
    drawn = random.integers(len(keys) - sizes[groups])
    return groups.argsort(kind="stable")[drawn + sizes[groups] * (drawn >= starts)]


def _negatives(columns: SplitTable, split: str, seed: int) -> SplitTable:
    random = np.random.default_rng([seed, SPLITS.index(split)])
    image = draw_others(columns["image_id"], random)
    question = draw_others([" ".join(tokenise(text)) for text in columns["question"]], random)
    if image is None or question is None:
        raise UserError(f"Negatives need two images and two different questions, which {split} does not have.")
    drawn = dict.fromkeys(("image", "image_id", "image_row"), image) | dict.fromkeys(
        ("question_id", "question"), question
    )
    return {
        f"negative_{name}": [columns[name][row] for row in rows.tolist()]
        for name, rows in drawn.items()
        if name in columns
    }


def split_columns(corpus: Corpus, split: str, negatives_seed: int | None) -> SplitTable:
    """Only train and val have generated samples."""
    rows = corpus.rows(split)
    questions = corpus.questions.take(rows)
    columns = {name: getattr(questions, name).tolist() for name in ("question_id", "image", "image_id", "question")}
    if len(questions.source_id):  # a column has one type
        columns["question_id"] = list(map(str, questions.ids()))
    if corpus.features:
        columns["image_row"] = corpus.image_rows[rows].tolist()
    if questions.has_answers:
        names = questions.answer_texts.tolist()
        columns["answers"] = [[names[one] for one in row if one >= 0] for row in questions.answers.tolist()]
        columns |= {name: getattr(questions, name).tolist() for name in ("answer", "question_type", "answer_type")}
    if len(rows) and (questions.simple >= 0).all():
        columns["issimple"] = questions.simple.astype(bool).tolist()
    for stage, declared in corpus.declared.items():
        if declared.listed and declared.columns and not (declared.training_only and split == "test"):
            columns |= corpus.listed(stage, rows, {*columns, *OWN_COLUMNS})[1]
    if split != "test" and negatives_seed is not None:
        columns |= _negatives(columns, split, negatives_seed)
    return columns
