"""Confidence that can be believed: how often answers like this one were right on val, and when to give none."""

from dataclasses import dataclass
from typing import Self

import numpy as np

BINS = 10
_RIDGE = 1.0
"""It pulls the weights towards 0, as much as a few questions would, so that a small val gives mild confidences."""
_NEWTON_STEPS = 30
_Z = 1.645
"""One-sided, 95%."""


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 * (1 + np.tanh(logits / 2)))


@dataclass(frozen=True)
class Calibration:
    """A logistic regression from an answer's signs, such as its probability, to its score: Platt's scaling."""

    weights: np.ndarray

    @classmethod
    def fit(cls, signs: np.ndarray, scores: np.ndarray) -> Self:
        """signs: (questions, signs), with a column of ones. scores: (questions,), from 0 to 1."""

        def loss(weights: np.ndarray) -> float:
            logits = signs @ weights
            return float((np.logaddexp(0, logits) - scores * logits).sum() + _RIDGE / 2 * weights @ weights)

        weights = np.zeros(signs.shape[1])
        for _ in range(_NEWTON_STEPS):
            confidence = _sigmoid(signs @ weights)
            gradient = signs.T @ (confidence - scores) + _RIDGE * weights
            curvature = (signs.T * (confidence * (1 - confidence))) @ signs + _RIDGE * np.eye(len(weights))
            step = np.linalg.solve(curvature, gradient)
            weights = min((weights - step / 2**halvings for halvings in range(4)), key=loss)
        return cls(weights)

    def __call__(self, signs: np.ndarray) -> np.ndarray:
        return _sigmoid(signs @ self.weights)


def calibration_error(confidence: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean gap between confidence and score over ten equal ranges of confidence (ECE), from 0 to 1."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - scores)).sum() / len(scores))


def lowest_confidence(confidence: np.ndarray, scores: np.ndarray, risk: float) -> float | None:
    """Find the lowest confidence at which to answer, so that at most a share `risk` of the answers is wrong.

    It goes by the upper end of Wilson's interval: a threshold that only just met the risk on val would miss it half of
    the time on new questions. None if no threshold does.
    """
    order = np.argsort(-confidence, kind="stable")
    ordered, answered = confidence[order], np.arange(1, len(order) + 1)
    wrong = np.cumsum(1 - scores[order]) / answered
    spread = _Z * np.sqrt((wrong * (1 - wrong)).clip(min=0) / answered + _Z**2 / (4 * answered**2))
    upper = (wrong + _Z**2 / (2 * answered) + spread) / (1 + _Z**2 / answered)
    is_last_of_its_value = np.append(ordered[1:] < ordered[:-1], True)
    safe = np.flatnonzero((upper <= risk) & is_last_of_its_value)
    if not len(safe):
        return None
    return 0.0 if safe[-1] == len(order) - 1 else float(ordered[safe[-1]])
