"""Intervals, comparisons and priors. The intervals are those of `eval.intervals`, and NaN on too few images."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from math import nan
from typing import NamedTuple

import msgspec
import numpy as np

from unprior.eval import intervals
from unprior.eval.gains import Cells, Groups, baselines, gains, with_gains
from unprior.eval.inversion import USUAL_SHARE
from unprior.store.store import Store


def _interval(estimate: intervals.Estimate) -> tuple[float, float]:
    return estimate.interval or (nan, nan)


class Estimate(NamedTuple):
    """In percent."""

    mean: float
    low: float
    high: float


class Resampled:
    """A measure is a value from 0 to 1 for each question, or NaN where it does not apply."""

    def __init__(self, measures: Mapping[str, np.ndarray], images: np.ndarray) -> None:
        self._measures = {name: values for name, values in measures.items() if not np.isnan(values).all()}
        self._images = images

    def _applies(self, name: str) -> np.ndarray:
        return ~np.isnan(self._measures[name])

    def _alone(self, name: str) -> intervals.Estimate:
        rows = self._applies(name)
        return intervals.estimate(self._measures[name][rows], self._images[rows])

    def of(self, name: str, less: str | None = None) -> Estimate | None:
        """Estimate a measure, or the difference between two."""
        if name not in self._measures or (less and less not in self._measures):
            return None
        rows = self._applies(name)
        if not less:
            estimate = self._alone(name)
        elif np.array_equal(rows, self._applies(less)):
            estimate = intervals.difference(self._measures[name][rows], self._measures[less][rows], self._images[rows])
        else:
            estimate = self._alone(name).less(self._alone(less))
        return Estimate(estimate.mean, *_interval(estimate))


class Comparison(msgspec.Struct, frozen=True):
    difference: float
    interval: tuple[float, float]
    by_answer_type: dict[str, float]
    intervals_by_answer_type: dict[str, tuple[float, float]]
    accuracy: float
    against: float
    questions: int
    runs: tuple[int, int]


def compare_scores(
    ours: np.ndarray, theirs: np.ndarray, images: np.ndarray, kinds: np.ndarray, are_paired: bool = False
) -> Comparison:
    """Compare scores of (runs, questions). Runs count as independent, whatever `are_paired` says."""
    whole = intervals.difference(ours, theirs, images)
    rows_of = {kind: kinds == kind for kind in sorted(set(kinds.tolist()))}
    parts = {kind: intervals.difference(ours[:, rows], theirs[:, rows], images[rows]) for kind, rows in rows_of.items()}
    return Comparison(
        difference=whole.mean,
        interval=_interval(whole),
        by_answer_type={kind: part.mean for kind, part in parts.items()},
        intervals_by_answer_type={kind: _interval(part) for kind, part in parts.items()},
        accuracy=100 * float(ours.mean()),
        against=100 * float(theirs.mean()),
        questions=len(kinds),
        runs=(len(ours), len(theirs)),
    )


def with_differences(table: Cells, store: Store, groups: Groups, against: str | None = None) -> Cells:
    """Add the gains on test to a results table."""
    return with_gains(table, gains(store, groups, against))


def baseline_of(groups: Groups) -> str | None:
    """Name the first row that is trained plainly and sees the image; else the first."""
    with_a_baseline = baselines(groups)
    return next((label for label, runs in groups.items() if runs and label not in with_a_baseline), None)


def rarest_usual(keys: Iterable[Hashable], values: Iterable[str]) -> dict[Hashable, str]:
    """Give each key's least frequent value among its commonest and those with `USUAL_SHARE` of its rows."""
    counters: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for key, value in zip(keys, values, strict=True):
        counters[key][value] += 1
    rarest = {}
    for key, counter in counters.items():
        least = min(USUAL_SHARE * counter.total(), max(counter.values()))
        rarest[key] = min((count, value) for value, count in counter.items() if count >= least)[1]
    return rarest
