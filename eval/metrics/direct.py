"""A-OKVQA's metric for direct answers."""

from collections.abc import Sequence

import numpy as np

from unprior.eval.choosing import choose
from unprior.eval.metrics.base import Scorer
from unprior.eval.metrics.choice import UNKNOWN_OPTIONS
from unprior.eval.vqa import FEWEST_ANNOTATORS
from unprior.store.questions import Questions

_SHARE_THAT_CHOOSES = 0.95


def are_direct_answers(questions: Questions, replies: Sequence[str]) -> bool:
    """Whether replies to questions that have both options and a crowd's answers were given without the options.

    They were not if most name an option by its label, or nearly all choose one.
    """
    if not questions.has_options or (questions.answers >= 0).sum(axis=1).min() < FEWEST_ANNOTATORS:
        return False
    options = list(map(questions.options_of, range(len(questions))))
    chosen = sum(choose(reply, texts) is not None for reply, texts in zip(replies, options, strict=True))
    labelled = sum(
        choose(reply, UNKNOWN_OPTIONS[: len(texts)]) is not None for reply, texts in zip(replies, options, strict=True)
    )
    return 2 * labelled <= len(replies) and chosen < _SHARE_THAT_CHOOSES * len(replies)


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
