"""Blind guesses at a benchmark's questions, and what chance would score on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unprior.auditing.guessing.chance import family_sizes
from unprior.auditing.guessing.guessers import FOLDS, by_all_cues, folds_by_image
from unprior.auditing.guessing.slates import Choices, OpenQuestions
from unprior.eval.answers import answer_type, normaliser
from unprior.eval.metrics.base import Scorer
from unprior.eval.prior import spellings
from unprior.store.questions import LABELS, Questions

CHOICE, YES_NO = "choice", "yes/no"
_WORDS_IN_A_BLOCK, _BLOCKS_OF_A_LARGE_FILE = 150_000, 3


class Guesses(NamedTuple):
    replies: list[str]
    """An option's label, or an answer as the benchmark spells it."""
    confidence: np.ndarray


class Blindfolded:
    """Questions as a guesser gets them: texts, options and answers, and of an image only which questions share it.

    `said` is what some model answered to each without the image, as one more cue.
    """

    def __init__(self, questions: Questions, said: Sequence[str] | None = None) -> None:
        self.questions, self._said = questions, said or [""] * len(questions)
        rows = range(len(questions))
        self.texts = [f"{questions.question[row]} {questions.hint_of(row)}" for row in rows]
        self.options = [questions.options_of(row) for row in rows]
        self._words = np.array([text.count(" ") for text in self.texts])
        self.images = questions.image_id
        if len(questions.group):  # a question's rotations must stay in one fold
            _, first, group = np.unique(questions.group, return_index=True, return_inverse=True)
            self.images = self.images[first][group]
        normalise = normaliser(questions)
        self.answers = np.array([normalise(answer) for answer in questions.answer.tolist()], dtype=object)
        self.kinds = np.array([answer_type(answer) for answer in questions.answer.tolist()], dtype=object)
        """`CHOICE`, or else the official type of the answer, whatever types the file names."""
        if questions.has_options:
            self.kinds[questions.choice >= 0] = CHOICE

    def numbered(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct answers of those open questions, and each one's number among them."""
        return np.unique(self.answers[rows], return_inverse=True)

    def open_quiz(self, rows: np.ndarray) -> OpenQuestions:
        texts, said = ([column[row] for row in rows] for column in (self.texts, self._said))
        return OpenQuestions(texts, self.numbered(rows)[1], said)

    def choice_quiz(
        self, rows: np.ndarray, *, texts: bool = True, positions: bool = True, content: bool = True
    ) -> Choices:
        """Make a quiz of those multiple-choice questions, which may lack the question, the order or the wording."""
        return Choices(
            [self.options[row] for row in rows],
            self.questions.choice[rows].astype(np.int64),
            [self.texts[row] for row in rows] if texts else None,
            [self._said[row] for row in rows] if texts else None,
            positions=positions,
            content=content,
        )

    def choices(self) -> np.ndarray:
        """Count among how many answers chance picks, for each question."""
        counts = np.array([len(options) for options in self.options])
        counts[self.kinds == YES_NO] = 2
        for kind in set(self.kinds.tolist()) - {CHOICE, YES_NO}:
            rows = np.flatnonzero(self.kinds == kind)
            counts[rows] = family_sizes([self.texts[row] for row in rows], self.numbered(rows)[1]).clip(2)
        return counts

    def chance(self, scorer: Scorer) -> np.ndarray:
        """Return each question's mean score over the answers that chance picks among.

        That is more than one in so many where several answers score, as they do with ten annotators.
        """
        questions, normalise = self.questions, normaliser(self.questions)
        total, is_choice = np.zeros(len(questions)), self.kinds == CHOICE
        for label in LABELS[: max(map(len, self.options))]:
            total += np.where(is_choice, scorer.scores([label] * len(questions)), 0)
        texts = [*questions.answer_texts.tolist(), ""]
        kinds = np.array([answer_type(text) for text in texts], dtype=object)
        same = np.unique([normalise(text) for text in texts], return_inverse=True)[1][questions.answers]
        for column, given in enumerate(questions.answers.T):
            is_new = (given >= 0) & (same[:, :column] != same[:, column, None]).all(axis=1)
            total += np.where(is_new & (kinds[given] == self.kinds), scorer.scores([texts[row] for row in given]), 0)
        return total / self.choices()

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cut rows into blocks that are guessed apart, to bound the memory. Questions that open alike stay together."""
        if not len(rows):
            return []
        ordered = np.array(sorted(rows.tolist(), key=self.texts.__getitem__))
        running = self._words[ordered].cumsum()
        count = -(-int(running[-1]) // _WORDS_IN_A_BLOCK)
        block = (running - 1) * count // running[-1]
        return [np.sort(ordered[block == number]) for number in np.unique(block)]

    def folds(self, seed: int) -> np.ndarray:
        """Give each question a fold. So many questions that they fill several blocks need only two."""
        is_large = self._words.sum() > _BLOCKS_OF_A_LARGE_FILE * _WORDS_IN_A_BLOCK
        return folds_by_image(self.images, np.random.default_rng(seed), 2 if is_large else FOLDS)

    def guess_choices(self, folds: np.ndarray, **hidden: bool) -> Guesses:
        """Guess the multiple-choice questions, with what `choice_quiz` can hide. The others get no reply."""
        replies, confidence = np.full(len(folds), "", dtype=object), np.zeros(len(folds))
        for rows in self.blocks(np.flatnonzero(self.kinds == CHOICE)):
            beliefs = by_all_cues(self.choice_quiz(rows, **hidden), folds[rows])
            replies[rows] = [LABELS[position] for position in beliefs.guesses().tolist()]
            confidence[rows] = beliefs.probabilities.max(axis=1)
        return Guesses(replies.tolist(), confidence)

    def guess(self, folds: np.ndarray) -> Guesses:
        """Guess every question from the other folds' questions. The guesser is not told an answer's type."""
        replies, confidence = self.guess_choices(folds)
        for rows in self.blocks(np.flatnonzero(self.kinds != CHOICE)):
            names, spelling = self.numbered(rows)[0], spellings(self.questions.take(rows))
            beliefs = by_all_cues(self.open_quiz(rows), folds[rows])
            for row, number in zip(rows.tolist(), beliefs.guesses().tolist(), strict=True):
                replies[row] = spelling[names[number]] if number >= 0 else ""
            confidence[rows] = beliefs.probabilities.max(axis=1)
        return Guesses(replies, confidence)
