"""Two blind guessers, each cross-validated by image. `clean` chooses by one, so that the other can judge it."""

from typing import NamedTuple

import numpy as np

from unprior.auditing.guessing.logit import Slates, fit
from unprior.auditing.guessing.slates import Quiz

FOLDS = 5
_PENALTY = 4.0
_ENTRY = dict.fromkeys((64, 32, 16, 11, 8, 5.6, 4, 3.2, 2.5), 0.5) | {1.8: 1, 1.3: 2, 0.7: 4}
"""How many standard deviations a cue must stand out by to enter at each step, and the penalty that it then gets."""
_STRETCHES = (0.7, 0.85, 1, 1.15, 1.3, 1.5)
"""The weights are multiplied by whichever makes the held-out probabilities truest."""


class Beliefs(NamedTuple):
    """What a guesser expects of questions whose images it has not met."""

    candidates: np.ndarray
    """(questions, candidates), as in `Offer`."""
    probabilities: np.ndarray
    """The same shape, and 0 where a candidate is no answer."""

    def guesses(self) -> np.ndarray:
        """Return the likeliest candidates; negative where there is none."""
        return self.candidates[np.arange(len(self.candidates)), self.probabilities.argmax(axis=1)]

    def of(self, answers: np.ndarray) -> np.ndarray:
        """Return the probability of one answer for each question."""
        return (self.probabilities * (self.candidates == answers[:, None])).sum(axis=1)


def folds_by_image(images: np.ndarray, random: np.random.Generator, folds: int = FOLDS) -> np.ndarray:
    """Give each question a fold, the same for all on one image."""
    distinct, image = np.unique(images, return_inverse=True)
    return (random.permutation(len(distinct)) % folds)[image]


def _gathered(folds: np.ndarray, parts: list[tuple[np.ndarray, np.ndarray]]) -> Beliefs:
    """Put the folds' candidates and probabilities back in the questions' order."""
    back = np.argsort(np.argsort(folds, kind="stable"))
    candidates, probabilities = (np.concatenate(arrays)[back] for arrays in zip(*parts, strict=True))
    return Beliefs(candidates, np.where(candidates >= 0, probabilities, 0))


def by_all_cues(quiz: Quiz, folds: np.ndarray) -> Beliefs:
    """Guess by every cue, under one penalty."""
    parts = []
    for fold in np.unique(folds):
        held_out = folds == fold
        slates, candidates = quiz.offer(~held_out)
        probabilities = slates.probabilities(fit(slates, (~held_out).astype(float), _PENALTY))
        parts.append((candidates[held_out], probabilities[held_out]))
    return _gathered(folds, parts)


class _Step(NamedTuple):
    weights: np.ndarray
    penalty: np.ndarray
    """0 for the cues that have not entered."""


def _path(slates: Slates, counts: np.ndarray) -> list[_Step]:
    """Let cues enter, the clearest first, and return the model after each step."""
    step, path, standing = _Step(*np.zeros((2, slates.cues))), [], None
    for least, cost in _ENTRY.items():
        if standing is None:
            probabilities = slates.probabilities(step.weights)
            standing = np.abs(slates.surprise(probabilities, counts)) / np.sqrt(slates.noise(probabilities, counts) + 1)
        new = (step.penalty == 0) & (standing > least)
        if new.any():
            step, standing = _refitted(slates, counts, _Step(step.weights, np.where(new, cost, step.penalty))), None
        path.append(step)
    return path


def _refitted(slates: Slates, counts: np.ndarray, step: _Step) -> _Step:
    entered = step.penalty > 0
    return step._replace(weights=fit(slates.only(entered), counts, np.where(entered, step.penalty, 1), step.weights))


class ByClearCues:
    """Guesses by as few cues as predict held-out answers best, so that noise gives no question a leaning."""

    def __init__(self, quiz: Quiz, folds: np.ndarray) -> None:
        self._folds, self._held_out = folds, [folds == fold for fold in np.unique(folds)]
        self._offers = [quiz.offer(~held_out) for held_out in self._held_out]
        losses, paths = np.zeros((len(_ENTRY), len(_STRETCHES))), []
        for held_out, (slates, _) in zip(self._held_out, self._offers, strict=True):
            paths.append(_path(slates, (~held_out).astype(float)))
            tested = slates.of_questions(held_out)
            for number, step in enumerate(paths[-1]):
                scores = tested.scores(step.weights)
                losses[number] += [tested.losses(tested.softmax(stretch * scores)).sum() for stretch in _STRETCHES]
        best, stretch = np.unravel_index(losses.argmin(), losses.shape)
        self._steps, self._stretch = [path[best] for path in paths], _STRETCHES[stretch]

    def beliefs(self, counts: np.ndarray | None = None) -> Beliefs:
        """With `counts`, the chosen cues are first fitted again, with each question counting that often."""
        parts = []
        for held_out, (slates, candidates), step in zip(self._held_out, self._offers, self._steps, strict=True):
            weights = step.weights if counts is None else _refitted(slates, counts * ~held_out, step).weights
            parts.append((candidates[held_out], slates.probabilities(self._stretch * weights)[held_out]))
        return _gathered(self._folds, parts)
