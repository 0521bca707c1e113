"""Means with 95% intervals. Images are resampled, since the questions on one image rise and fall together."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

DRAWS = 1000
_AT_ONCE = 50


class Estimate(NamedTuple):
    """In percent."""

    mean: float
    low: float
    high: float


class Resampled:
    """A measure is a value from 0 to 1 for each question, or NaN where it does not apply. All share the draws."""

    def __init__(self, measures: Mapping[str, np.ndarray], images: np.ndarray) -> None:
        known = {name: values for name, values in measures.items() if not np.isnan(values).all()}
        _, image = np.unique(images, return_inverse=True)
        parts = [part for values in known.values() for part in (np.nan_to_num(values), ~np.isnan(values))]
        totals = np.array([np.bincount(image, part) for part in parts]).T
        random, count = np.random.default_rng(0), len(totals)
        drawn = [
            random.multinomial(count, np.full(count, 1 / count), _AT_ONCE) @ totals for _ in range(DRAWS // _AT_ONCE)
        ]
        sums = np.concatenate([totals.sum(axis=0, keepdims=True), *drawn])
        with np.errstate(invalid="ignore"):  # a draw may have no question that a measure applies to
            self._means = dict(zip(known, (100 * sums[:, ::2] / sums[:, 1::2]).T, strict=True))

    def of(self, name: str, less: str | None = None) -> Estimate | None:
        """A measure, or the difference between two."""
        if name not in self._means or (less and less not in self._means):
            return None
        values = self._means[name] - (self._means[less] if less else 0)
        return Estimate(float(values[0]), *np.nanpercentile(values, [2.5, 97.5]).tolist())
