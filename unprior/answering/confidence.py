"""A run's confidence in its answers, calibrated on its val split."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unprior.answering.runs import BATCH, Answer, Run
from unprior.eval.answerer import NO_ANSWER
from unprior.eval.calibration import Calibration, lowest_confidence
from unprior.eval.scoring import scorer_for
from unprior.store.columns import Column
from unprior.store.corpus import Corpus
from unprior.store.features import Regions
from unprior.store.stage_names import QUESTIONS, SPLIT
from unprior.train.evaluation import open_for_prediction
from unprior.userio.errors import UserError
from unprior.userio.progress import progress

MOST_QUESTIONS = 10_000
"""A sample of val of this size fixes the dozen weights well enough."""
FEWEST_QUESTIONS = 20
_SUREST = 1e-4
"""Probabilities are kept this far from 0 and 1, so that one answer's logit cannot outweigh all others."""


class Judged(NamedTuple):
    """An answer, and what can be told of it without knowing the truth."""

    answer: Answer
    is_blind: bool
    """Whether the model answers the same with a blank image."""
    blind_probability: float
    """The probability that it gives this answer then."""

    @property
    def probability(self) -> float:
        """The model's own. A regressor is taken to be the surer, the nearer its output is to a whole number."""
        if self.answer.count is not None and not self.answer.choice:
            return 1 - abs(self.answer.count - round(self.answer.count))
        return self.answer.top[0][1] if self.answer.top else 0.0

    @property
    def reply(self) -> str:
        return self.answer.choice or self.answer.answer

    def signs(self) -> list[float]:
        """List what the calibration goes by. Yes or no, counts and choices each get their own level and slope."""
        probability = min(max(self.probability, _SUREST), 1 - _SUREST)
        logit, text = float(np.log(probability / (1 - probability))), self.answer.answer
        signs = [1.0, logit, float(self.is_blind), self.blind_probability]
        for is_of_kind in (text.lower() in ("yes", "no"), text.isdigit(), self.answer.choice is not None):
            signs += [1.0, logit] if is_of_kind else [0.0, 0.0]
        return signs


def judged(
    run: Run,
    images: Sequence[Regions],
    texts: Sequence[str],
    options: Sequence[Sequence[str]],
    columns: Mapping[str, Column],
) -> list[Judged]:
    """Answer one batch with its images, and again without."""
    sighted = run.answers(images, texts, options, columns)
    blind = run.answers([None] * len(texts), texts, options, columns)
    return [
        Judged(answer, answer.answer == other.answer, dict(other.top).get(answer.answer, 0.0))
        for answer, other in zip(sighted, blind, strict=True)
    ]


def judged_in(run: Run, corpus: Corpus, rows: np.ndarray, label: str) -> tuple[list[Judged], np.ndarray]:
    """Answer those questions of the run's own dataset. Also returns each answer's score, from 0 to 1."""
    questions, columns = corpus.questions.take(rows), corpus.columns(run.predictor.reads, rows)
    answers: list[Judged] = []
    with progress(label, len(rows)) as advance:
        for start in range(0, len(rows), BATCH):
            part = np.arange(start, min(start + BATCH, len(rows)))
            images = [run.image(row) for row in corpus.image_rows[rows[part]]]
            options = [questions.options_of(row) for row in part.tolist()]
            batch_columns = {name: Column(column.kind, column.values[part]) for name, column in columns.items()}
            answers += judged(run, images, questions.question[part].tolist(), options, batch_columns)
            advance(len(part))
    scorer = scorer_for(questions, run.record.task, metric="choice" if questions.has_options else None)
    return answers, scorer.scores([answer.reply for answer in answers])


class NoVal(UserError):
    """The run has no answered questions that it did not train on."""


class Confidence:
    """Fitted to the run's answers on val, or on a sample of it."""

    def __init__(self, run: Run) -> None:
        if run.record.settings["use_val"]:
            raise NoVal("The run trained on val too (train.use_val)")
        if not all(run.store.has(run.record.stages[stage]) for stage in (QUESTIONS, SPLIT)):
            raise NoVal(f"The run's dataset is not in {run.store.root}")
        corpus = open_for_prediction(run.store, run.record, run.predictor.reads)
        rows = np.sort(np.random.default_rng(0).permutation(corpus.rows("val"))[:MOST_QUESTIONS])
        if len(rows) < FEWEST_QUESTIONS:
            raise NoVal(f"The run's val has {len(rows)} questions, fewer than {FEWEST_QUESTIONS}")
        self.corpus, self.val_rows = corpus, rows
        answers, self.val_scores = judged_in(run, corpus, rows, "calibrate")
        self._calibration = Calibration.fit(np.array([answer.signs() for answer in answers]), self.val_scores)
        self.val_confidence = self(answers)

    def __call__(self, answers: Sequence[Judged]) -> np.ndarray:
        """Return the score that each answer can expect, from 0 to 1."""
        confidence = self._calibration(np.array([answer.signs() for answer in answers]))
        return np.where([answer.reply == NO_ANSWER for answer in answers], 0.0, confidence)

    def threshold(self, risk: float) -> float | None:
        return lowest_confidence(self.val_confidence, self.val_scores, risk)
