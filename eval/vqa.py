"""The official VQA accuracy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unprior.eval.answers import normaliser, trim
from unprior.store.questions import Questions

Metrics = dict[str, Any]
FEWEST_ANNOTATORS = 4
"""With fewer answers to a question, leaving one out makes no sense, and a score is an exact match."""


def official_score(matches: np.ndarray, annotators: np.ndarray) -> np.ndarray:
    """The mean, over each annotator left out, of min(1, matches among the others / 3)."""
    without_a_match = matches * np.minimum(1, (matches - 1) / 3)
    without_another = (annotators - matches) * np.minimum(1, matches / 3)
    return np.where(annotators < FEWEST_ANNOTATORS, matches > 0, (without_a_match + without_another) / annotators)


def min3_score(matches: np.ndarray, annotators: np.ndarray) -> np.ndarray:
    """min(1, matches / 3), which the DDG authors report."""
    return np.where(annotators < FEWEST_ANNOTATORS, matches > 0, np.minimum(1, matches / 3))


def mean_by(groups: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The mean score of each group, in percent."""
    names = sorted(set(groups.tolist()))
    number = {name: index for index, name in enumerate(names)}
    members = np.array([number[name] for name in groups.tolist()])
    means = 100 * np.bincount(members, scores) / np.bincount(members)
    return dict(zip(map(str, names), means.tolist(), strict=True))


class VqaScorer:
    """Scores one answer for each of some questions."""

    def __init__(self, questions: Questions, always_normalise: bool = False) -> None:
        self._questions, self._normalise = questions, normaliser(questions)
        self._numbers: dict[str, int] = {}
        given = questions.answers >= 0
        self._annotators = given.sum(axis=1)
        trimmed, normalised = (
            np.where(given, self._encode(questions.answer_texts.tolist(), clean)[questions.answers], -1)
            for clean in (trim, self._normalise)
        )
        unanimous = ((trimmed == trimmed[:, :1]) | ~given).all(axis=1)
        # The official scorer normalises nothing where all the annotators wrote the same.
        self._verbatim = unanimous & (self._annotators >= FEWEST_ANNOTATORS) & (not always_normalise)
        self._truth = np.where(self._verbatim[:, None], trimmed, normalised)

    def _encode(self, answers: Sequence[str], clean: Callable[[str], str]) -> np.ndarray:
        numbers = {answer: self._numbers.setdefault(clean(answer), len(self._numbers)) for answer in set(answers)}
        return np.array([numbers[answer] for answer in answers])

    def _matches(self, answers: Sequence[str]) -> np.ndarray:
        predicted = np.where(self._verbatim, self._encode(answers, trim), self._encode(answers, self._normalise))
        return (self._truth == predicted[:, None]).sum(axis=1)

    def scores(self, answers: Sequence[str]) -> np.ndarray:
        """Each question's accuracy, from 0 to 1."""
        return official_score(self._matches(answers), self._annotators)

    def metrics(self, answers: Sequence[str], values: np.ndarray | None = None) -> Metrics:
        matches = self._matches(answers)
        scores = official_score(matches, self._annotators)
        return {
            "accuracy": 100 * float(scores.mean()),
            "accuracy_min3": 100 * float(min3_score(matches, self._annotators).mean()),
            "by_answer_type": mean_by(self._questions.answer_type, scores),
            "by_question_type": mean_by(self._questions.question_type, scores),
        }
