"""What every metric does: score one reply, as text, to each of some questions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from unprior.eval.answers import normalise
from unprior.eval.replies import FAILED, answer_of
from unprior.store.questions import Questions

Metrics = dict[str, Any]
_NOTICES = {
    "longer": "{} answers were taken out of a longer reply.",
    "empty": "Warning: {} predictions are empty.",
    "failed": "Warning: {} predictions are calls that failed, and score 0.",
    "cut off": "Warning: {} predictions end before the answer. Let the model write more tokens.",
}


def _kind_of(reply: str) -> str:
    if FAILED in reply:
        return "failed"
    if not reply.strip():
        return "empty"
    answer = answer_of(reply)
    return "bare" if answer == reply else "longer" if answer.strip() else "cut off"


def mean_by(groups: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """The mean score of each group, in percent. A group with no weight is left out."""
    names = sorted(set(groups.tolist()))
    number = {name: index for index, name in enumerate(names)}
    members = np.array([number[name] for name in groups.tolist()], dtype=np.int64)
    totals = np.bincount(members, weights).tolist()
    sums = np.bincount(members, scores if weights is None else scores * weights).tolist()
    return {str(name): 100 * part / total for name, part, total in zip(names, sums, totals, strict=True) if total}


class Scorer:
    """A metric on some questions. A new one needs `name`, `title` and `score`."""

    name: ClassVar[str]
    title: ClassVar[str]
    """What the metric is called in a sentence."""

    def __init__(self, questions: Questions) -> None:
        self.questions = questions
        self.weights = np.ones(len(questions))
        """Each question's part in a mean; 0 where the metric leaves it out."""

    @property
    def counted(self) -> np.ndarray:
        """Which questions' scores make up the accuracy."""
        return self.weights > 0

    def score(self, answer: str, truth: str) -> float:
        """One answer against one accepted answer, from 0 to 1."""
        raise NotImplementedError

    def answers(self, replies: Sequence[str]) -> list[str]:
        """What each reply answers; empty where it gives no answer."""
        return list(map(answer_of, replies))

    def scores(self, replies: Sequence[str]) -> np.ndarray:
        """Each question's score, from 0 to 1: by default, the best over its accepted answers."""
        best = [
            max((self.score(answer, truth) for truth in self.questions.answers_of(row)), default=0)
            for row, answer in enumerate(self.answers(replies))
        ]
        return np.array(best, dtype=float)

    def unmatched(self, replies: Sequence[str]) -> np.ndarray:
        """Which replies score nothing, and are no answer to any other question either, such as a sentence."""
        known = set(map(normalise, self.questions.answer_texts.tolist())) - {""}
        is_unknown = np.array([normalise(answer) not in known for answer in self.answers(replies)], dtype=bool)
        return is_unknown & (self.scores(replies) == 0)

    def mean(self, scores: np.ndarray) -> float:
        """In percent."""
        return 100 * float(np.average(scores, weights=self.weights)) if self.weights.any() else 0.0

    def mean_by(self, groups: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        return mean_by(groups, scores, self.weights)

    def metrics(self, replies: Sequence[str], values: np.ndarray | None = None) -> Metrics:
        """The figures, with `accuracy` as the headline. `values` are a regressor's raw outputs."""
        scores = self.scores(replies)
        return {
            "accuracy": self.mean(scores),
            "by_answer_type": self.mean_by(self.questions.answer_type, scores),
            "by_question_type": self.mean_by(self.questions.question_type, scores),
        }

    def notices(self, replies: Sequence[str]) -> list[str]:
        """Sentences on what the figures do not show."""
        kinds = Counter(map(_kind_of, replies))
        return [
            notice.format(f"{kinds[kind]:,} of {len(replies):,}") for kind, notice in _NOTICES.items() if kinds[kind]
        ]
