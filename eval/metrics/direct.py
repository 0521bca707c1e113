"""A-OKVQA's metric for direct answers."""

from collections.abc import Sequence

import numpy as np

from unprior.eval.metrics.base import Scorer
from unprior.store.questions import Questions


class DirectScorer(Scorer):
    """Scores min(1, matches / 3), verbatim, and leaves out the questions that are marked as difficult."""

    name, title = "direct", "A-OKVQA's accuracy of direct answers"

    def __init__(self, questions: Questions) -> None:
        super().__init__(questions)
        if len(questions.difficult):
            self.weights[questions.difficult] = 0

    def scores(self, replies: Sequence[str]) -> np.ndarray:
        matches = [self.questions.answers_of(row).count(answer) for row, answer in enumerate(self.answers(replies))]
        return np.minimum(1, np.array(matches) / 3)

    def notices(self, replies: Sequence[str]) -> list[str]:
        notices = super().notices(replies)
        if difficult := int(self.questions.difficult.sum()):
            notices.append(f"Direct answers leave out the difficult questions: {difficult:,} of {len(replies):,}.")
        return notices
