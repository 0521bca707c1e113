"""Accuracy and RMSE of counts."""

import math
from collections.abc import Sequence

import numpy as np

from unprior.eval.answers import normalise
from unprior.eval.vqa import Metrics, mean_by
from unprior.store.questions import Questions
from unprior.userio.errors import UserError

_KINDS = np.array(["complex", "simple"])


def _number(answer: str) -> float:
    """A result as a number: "2", "2.4" and "two" all are."""
    for text in (answer, normalise(answer)):
        try:
            if math.isfinite(value := float(text)):
                return value
        except ValueError:
            continue
    raise UserError(f"The result {answer!r} is not a count. To score answers as text, use --task vqa.")


class CountScorer:
    """Scores one count for each of some questions, whose `answer_texts` are the counts from 0 to the maximum."""

    def __init__(self, questions: Questions) -> None:
        self._truth, self._simple = questions.answers[:, 0], questions.simple
        self._most = len(questions.answer_texts) - 1

    def _values(self, answers: Sequence[str]) -> np.ndarray:
        numbers = {answer: _number(answer) for answer in set(answers)}
        return np.array([numbers[answer] for answer in answers])

    def scores(self, answers: Sequence[str]) -> np.ndarray:
        return (np.rint(self._values(answers)).clip(0, self._most) == self._truth).astype(float)

    def metrics(self, answers: Sequence[str], values: np.ndarray | None = None) -> Metrics:
        scores = self.scores(answers)
        errors = ((self._values(answers) if values is None else values.astype(float)) - self._truth) ** 2
        metrics: Metrics = {"accuracy": 100 * float(scores.mean()), "rmse": math.sqrt(errors.mean())}
        parts = {"count": (self._truth, self._truth >= 0), "kind": (_KINDS[self._simple], self._simple >= 0)}
        for name, (groups, known) in parts.items():
            if known.any():
                metrics[f"by_{name}"] = mean_by(groups[known], scores[known])
                squared = mean_by(groups[known], errors[known])
                metrics[f"rmse_by_{name}"] = {group: math.sqrt(percent / 100) for group, percent in squared.items()}
        return metrics
