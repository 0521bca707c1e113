"""How far the answers of a group of questions differ between two sides of a split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

Tally = Mapping[str, Counter[str]]
"""For each group, how often each answer occurs."""
FEWEST = 10
"""With fewer questions on a side, a group's shift says little."""


def tally(groups: Iterable[str], answers: Iterable[str]) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (group, answer), count in Counter(zip(groups, answers, strict=True)).items():
        counts[group][answer] = count
    return counts


def shifts(train: Tally, test: Tally) -> dict[str, float]:
    """Give each group the share of test's answers that would have to change to match train's: the total variation."""
    shares = {}
    for group, in_test in test.items():
        in_train = train.get(group, Counter())
        train_size, test_size = in_train.total(), in_test.total()
        if min(train_size, test_size) >= FEWEST:
            common = sum(min(count / test_size, in_train[answer] / train_size) for answer, count in in_test.items())
            shares[group] = 1 - common
    return shares


def shift_beyond_chance(groups: np.ndarray, answers: np.ndarray, in_test: np.ndarray) -> float:
    """Return the mean shift of a test question's group, less that under random sides, which small groups have."""

    def mean_shift(side: np.ndarray) -> float:
        train, test = (tally(groups[rows].tolist(), answers[rows].tolist()) for rows in (~side, side))
        total = sum(shift * test[group].total() for group, shift in shifts(train, test).items())
        return total / max(int(side.sum()), 1)

    return mean_shift(in_test) - mean_shift(np.random.default_rng(0).permutation(in_test))
