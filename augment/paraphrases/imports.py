"""Paraphrases from a file, in place of making them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from unprior.augment.questions.entries import as_text
from unprior.augment.questions.joins import by_id, covering
from unprior.eval.text import tokenise
from unprior.store.artifacts import Statistics
from unprior.store.questions import Questions, on_training_side
from unprior.store.tables import texts, write_table
from unprior.userio import limits
from unprior.userio.archives import members
from unprior.userio.progress import progress
from unprior.userio.tables import ColumnFinder, read_rows

_PARAPHRASES = {"question_id": ("question_id",), "paraphrase": ("paraphrase", "question")}


def _paraphrase(value: object) -> str:
    """The released file may hold a list; its first text is the chosen one."""
    if not (text := as_text(value[0] if isinstance(value, list) and value else value, "paraphrase")):
        raise ValueError("the paraphrase is empty; to keep a question as it is, repeat it")
    if len(text) > limits.QUESTION_CHARACTERS:
        raise ValueError(f"the paraphrase is over the limit of {limits.QUESTION_CHARACTERS:,} characters")
    return text


def read_paraphrases(path: Path) -> dict[int, str]:
    found: dict[int, str] = {}
    for member in members(path, r"\.(json|jsonl|csv|tsv|parquet)$"):
        found |= by_id(member, read_rows(member, ColumnFinder.all_of(_PARAPHRASES)), "paraphrase", _paraphrase)
    return found


def import_paraphrases(
    path: Path, questions: Questions, split: np.ndarray, out: Path, found: Mapping[int, str] | None = None
) -> Statistics:
    """No guard and no encoder sees them, so their similarity is unknown: NaN. `found` is the file, if it was read."""
    training = questions.take(on_training_side(split))
    with progress("paraphrases", 1):
        paraphrases = covering(found or read_paraphrases(path), training.question_id, path)
        pairs = zip(paraphrases, training.question.tolist(), strict=True)
        routes = ["unchanged" if tokenise(new) == tokenise(old) else "imported" for new, old in pairs]
        columns = {"question_id": training.question_id, "paraphrase": texts(paraphrases), "route": texts(routes)}
        write_table(out, columns | {"similarity": np.full(len(routes), np.nan, dtype=np.float32)})
    return {"routes": {route: routes.count(route) for route in ("imported", "unchanged")}, "rejected": {}}
