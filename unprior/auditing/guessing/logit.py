"""A conditional logit: each candidate answer scores the sum of its cues' weights, and a softmax picks among them."""

from dataclasses import dataclass, replace

import numpy as np

_LARGEST_SCORE = 200
_STEPS = 20
_CLOSE_ENOUGH = 3e-4
"""Fitting stops when a step takes less than this share off the loss."""


@dataclass(frozen=True)
class Slates:
    """Each question's candidate answers, and their cues."""

    offered: np.ndarray
    """(questions, candidates): whether that place holds a candidate."""
    truth: np.ndarray
    """(questions,): the true candidate's place."""
    slot: np.ndarray
    """For each occurrence of a cue, its candidate, as an index into the flattened `offered`."""
    cue: np.ndarray
    """For each occurrence, the cue's number."""
    cues: int

    def only(self, wanted: np.ndarray) -> "Slates":
        """Keep the cues for which `wanted` is true."""
        kept = wanted[self.cue]
        return replace(self, slot=self.slot[kept], cue=self.cue[kept])

    def of_questions(self, wanted: np.ndarray) -> "Slates":
        """Keep the questions for which `wanted` is true."""
        is_kept = np.repeat(wanted, self.offered.shape[1])
        kept, new_slot = is_kept[self.slot], is_kept.cumsum() - 1
        return Slates(self.offered[wanted], self.truth[wanted], new_slot[self.slot[kept]], self.cue[kept], self.cues)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.slot, weights[self.cue], self.offered.size).reshape(self.offered.shape)

    def by_cue(self, values: np.ndarray) -> np.ndarray:
        """Sum an array of (questions, candidates) over each cue's occurrences."""
        return np.bincount(self.cue, values.ravel()[self.slot], self.cues)

    def softmax(self, scores: np.ndarray) -> np.ndarray:
        odds = np.exp(scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE))
        odds *= self.offered
        return odds / np.einsum("qc->q", odds)[:, None]

    def probabilities(self, weights: np.ndarray) -> np.ndarray:
        return self.softmax(self.scores(weights))

    def losses(self, probabilities: np.ndarray) -> np.ndarray:
        return -np.log(probabilities[np.arange(len(self.truth)), self.truth] + 1e-30)

    def surprise(self, probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Count how much more often each cue's candidate is true than `probabilities` expect: the gradient."""
        errors = -probabilities
        errors[np.arange(len(self.truth)), self.truth] += 1
        return self.by_cue(errors * counts[:, None])

    def noise(self, probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the variance that chance gives each cue's `surprise`."""
        return self.by_cue(probabilities * (1 - probabilities) * counts[:, None])


def fit(slates: Slates, counts: np.ndarray, penalty: np.ndarray | float, start: np.ndarray | None = None) -> np.ndarray:
    """Find the cues' weights by conjugate gradients, under a penalty on their squares.

    `counts` says how often each question counts: 0 holds it out.
    """
    weights = np.zeros(slates.cues) if start is None else start.copy()
    scores = slates.scores(weights)
    probabilities = slates.softmax(scores)
    scale = slates.noise(probabilities, counts) + penalty

    def loss(probabilities: np.ndarray, weights: np.ndarray) -> float:
        return float(counts @ slates.losses(probabilities) + (penalty * weights) @ weights / 2)

    direction, last_gradient, last_size = np.zeros(slates.cues), np.zeros(slates.cues), np.inf
    current = loss(probabilities, weights)
    for _ in range(_STEPS):
        gradient = slates.surprise(probabilities, counts) - penalty * weights
        scaled = gradient / scale
        size = float(scaled @ gradient)
        if size < 1e-9:
            break
        direction = scaled + max(0.0, float(scaled @ (gradient - last_gradient)) / last_size) * direction
        last_gradient, last_size = gradient, size
        change = slates.scores(direction)
        expected = np.einsum("qc,qc->q", probabilities, change)
        spread = np.einsum("qc,qc,qc->q", probabilities, change, change) - expected**2
        step = (gradient @ direction) / (counts @ spread + (penalty * direction) @ direction)
        while True:  # Newton's step can go too far where the probabilities are extreme
            probabilities = slates.softmax(scores + step * change)
            reached = loss(probabilities, weights + step * direction)
            if reached <= current + 1e-6:
                break
            step /= 2
        weights += step * direction
        scores = scores + step * change
        if current - reached < _CLOSE_ENOUGH * current:
            break
        current = reached
    return weights
