"""Test questions drawn at random, with each model's answers and boxes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unprior.eval.predictions import Predictions
from unprior.eval.scoring import scorer_for
from unprior.output.drawing import used_regions
from unprior.report.colours import is_count
from unprior.report.frames import Frames, Mark
from unprior.store.card import read_card
from unprior.store.corpus import Corpus
from unprior.store.questions import LABELS, Questions
from unprior.store.tables import rows_of

_SHOWN = 12


def drawn(rows: np.ndarray, count: int = _SHOWN) -> list[int]:
    """Draw some rows: the same every time, and not picked for how they turned out."""
    return np.random.default_rng(0).permutation(rows)[:count].tolist()


def described(questions: Questions, row: int) -> dict[str, Any]:
    """Give a question as a page shows it: with its answer, and its hint and options if it has any."""
    options = [
        {"label": label, "text": text, "is_true": place == questions.choice[row]}
        for place, (label, text) in enumerate(zip(LABELS, questions.options_of(row), strict=False))
    ]
    return {
        "question": questions.question[row],
        "answer": questions.answer[row],
        "hint": questions.hint_of(row),
        "options": options,
    }


def _marks(saved: Predictions, index: int, is_counted: bool) -> list[Mark]:
    """Mark every box that was counted, or else the most attended."""
    scores = [] if saved.region_scores is None else saved.region_scores[index].tolist()
    regions = used_regions(scores, is_counted)
    return [
        Mark(region, strength, f"{scores[region]:.2f}") for region, strength in regions[: None if is_counted else 1]
    ]


def _shown(saved: Predictions, index: int, vocabulary: list[str], task: str) -> dict[str, Any]:
    is_counted = task == "count" if saved.counted is None else bool(saved.counted[index])
    top = zip(saved.top[index].tolist(), saved.probability[index].tolist(), strict=True)
    shown: dict[str, Any] = {
        "marks": _marks(saved, index, is_counted),
        "value": None if saved.value is None else float(saved.value[index]),
        "top": [(vocabulary[answer], share) for answer, share in top],
    }
    if is_counted and saved.region_scores is not None and is_count(shown["top"][0][0]):
        shown["counted"] = float(saved.region_scores[index].sum())
    return shown


def gallery(corpus: Corpus, runs: Mapping[str, Path], task: str, frames: Frames) -> list[dict[str, Any]]:
    rows = drawn(corpus.rows("test"))
    entries: list[dict[str, Any]] = [described(corpus.questions, row) | {"models": []} for row in rows]
    for label, run in runs.items():
        saved, vocabulary = Predictions.load(Predictions.path(run, "test")), read_card(run).answers
        replies = saved.answers(vocabulary)
        indices = rows_of(corpus.questions.question_id[rows], saved.question_id).tolist()
        for entry, row, index in zip(entries, rows, indices, strict=True):
            model, asked = _shown(saved, index, vocabulary, task), corpus.questions.take(np.array([row]))
            model |= {"label": label, "reply": replies[index], "frame": frames.frame(corpus, row, model["marks"])}
            if asked.has_answers:
                metric = "choice" if entry["options"] else None
                model["score"] = scorer_for(asked, task, metric).scores([replies[index]])[0]
            entry["models"].append(model)
    return entries
