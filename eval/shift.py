"""How far the answers of a group of questions differ between two sides of a split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

Tally = Mapping[str, Counter[str]]
"""For each group, how often each answer occurs."""
FEWEST = 10
"""With fewer questions on a side, a group's shift says little."""


def tally(groups: Iterable[str], answers: Iterable[str]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for (group, answer), count in Counter(zip(groups, answers, strict=True)).items():
        found[group][answer] = count
    return found


def shifts(train: Tally, test: Tally) -> dict[str, float]:
    """For each group, the share of test's answers that would have to change to match train's: the total variation."""
    found = {}
    for group, own in test.items():
        if (other := train.get(group)) and min(size := own.total(), others := other.total()) >= FEWEST:
            found[group] = 1 - sum(min(count / size, other[answer] / others) for answer, count in own.items())
    return found


def shift_beyond_chance(groups: np.ndarray, answers: np.ndarray, in_test: np.ndarray) -> float:
    """The mean shift of a test question's group, less that under random sides, which small groups have by chance."""

    def mean(side: np.ndarray) -> float:
        train, test = (tally(groups[rows].tolist(), answers[rows].tolist()) for rows in (~side, side))
        return sum(one * test[group].total() for group, one in shifts(train, test).items()) / max(side.sum(), 1)

    return mean(in_test) - mean(np.random.default_rng(0).permutation(in_test))
