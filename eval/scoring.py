"""Scoring for each task, of a run's predictions or of anyone's results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from unprior.eval.counting import CountScorer
from unprior.eval.vqa import Metrics, VqaScorer
from unprior.store.questions import Questions
from unprior.store.tables import rows_of
from unprior.userio.errors import UserError, examples


class Scorer(Protocol):
    def scores(self, answers: Sequence[str]) -> np.ndarray:
        """Each question's accuracy, from 0 to 1."""

    def metrics(self, answers: Sequence[str], values: np.ndarray | None = None) -> Metrics:
        """`values` are a regressor's raw outputs."""


SCORERS: dict[str, Callable[[Questions], Scorer]] = {"vqa": VqaScorer, "count": CountScorer}


def score_results(results: Mapping[int, str], questions: Questions, task: str = "vqa", subset: bool = False) -> Metrics:
    """As officially, `results` must answer exactly the `questions`, unless `subset` lets it leave some out."""
    answered = np.array(sorted(results), dtype=np.int64)
    rows = rows_of(answered, questions.question_id)
    if (rows < 0).any():
        unknown = answered[rows < 0].tolist()
        raise UserError(f"{len(unknown):,} of the results have question ids with no annotation: {examples(unknown)}")
    if len(rows) < len(questions) and not subset:
        lacking = questions.take(np.delete(np.arange(len(questions)), rows)).ids()
        raise UserError(
            f"The results leave out {len(lacking):,} of the {len(questions):,} annotated questions: "
            f"{examples(lacking)}\nAdd --subset to score only those that are answered."
        )
    return SCORERS[task](questions.take(rows)).metrics([results[one] for one in answered.tolist()])
