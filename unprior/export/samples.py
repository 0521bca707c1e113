"""A dataset's splits as plain columns, which every format writes in its own way."""

from typing import Any

import numpy as np

from unprior.eval.text import tokenise
from unprior.store.corpus import Corpus
from unprior.store.errors import UserError
from unprior.store.questions import SPLITS

Columns = dict[str, list[Any]]


def draw_others(keys: list[Any], random: np.random.Generator) -> np.ndarray | None:
    """For each row, another one drawn evenly from those with a different key; None if all keys are the same."""
    _, groups, sizes = np.unique(np.array(keys, dtype=object), return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    starts = (sizes.cumsum() - sizes)[groups]
    drawn = random.integers(len(keys) - sizes[groups])
    return groups.argsort(kind="stable")[drawn + sizes[groups] * (drawn >= starts)]


def _negatives(columns: Columns, split: str, seed: int) -> Columns:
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


def split_columns(corpus: Corpus, split: str, negatives_seed: int | None) -> Columns:
    """Only train and val have generated samples."""
    rows = corpus.rows(split)
    questions = corpus.questions.take(rows)
    columns = {name: getattr(questions, name).tolist() for name in ("question_id", "image", "image_id", "question")}
    if corpus.features:
        columns["image_row"] = corpus.image_rows[rows].tolist()
    if questions.has_answers:
        names = questions.answer_texts.tolist()
        columns["answers"] = [[names[one] for one in row if one >= 0] for row in questions.answers.tolist()]
        columns |= {name: getattr(questions, name).tolist() for name in ("answer", "question_type", "answer_type")}
    if len(rows) and (questions.simple >= 0).all():
        columns["issimple"] = questions.simple.astype(bool).tolist()
    if "histograms" in corpus.artifacts["split"].statistics:
        columns["concept"] = corpus.column("split", "concept", rows).tolist()
    if split != "test" and len(rows):
        if "paraphrases" in corpus.artifacts:
            columns |= {name: corpus.column("paraphrases", name, rows).tolist() for name in ("paraphrase", "route")}
            columns["similarity"] = corpus.column("paraphrases", "similarity", rows).astype(float).round(4).tolist()
        if "regions" in corpus.artifacts:
            columns["regions"] = [row[row >= 0].tolist() for row in corpus.column("regions", "regions", rows)]
        if negatives_seed is not None:
            columns |= _negatives(columns, split, negatives_seed)
    return columns
