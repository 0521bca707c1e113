"""What chance means for open questions: picking at random among the answers of the right family.

To say a colour when asked for one is no shortcut. So answers form families: two are of one family if questions that
open with the same words have had both. People's free answers run together into one large family.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from unprior.eval.text import words

_FEWEST = 30
"""An opening that fewer questions share says too little about their answers."""


def _openings(tokens: list[list[str]], answers: np.ndarray) -> np.ndarray:
    """Number each question's longest opening that is shared by enough questions, with more than one answer."""
    opening, number = np.zeros(len(tokens), dtype=np.int64), 0
    groups = [(0, list(range(len(tokens))))]
    while groups:
        length, rows = groups.pop()
        by_word = defaultdict(list)
        for row in rows:
            if length < len(tokens[row]):
                by_word[tokens[row][length]].append(row)
        for longer in by_word.values():
            if len(longer) >= _FEWEST and np.ptp(answers[longer]) > 0:
                number += 1
                opening[longer] = number
                groups.append((length + 1, longer))
    return opening


def family_sizes(texts: Sequence[str], answers: np.ndarray) -> np.ndarray:
    """Count the answers in the family of each question's answer. Answers are numbered from 0."""
    opening = _openings([list(map(sys.intern, words(text))) for text in texts], answers)
    family = np.arange(int(answers.max()) + 1)
    while True:
        lowest = np.full(int(opening.max()) + 1, len(family))
        np.minimum.at(lowest, opening, family[answers])
        merged = family.copy()
        np.minimum.at(merged, answers, lowest[opening])
        if np.array_equal(merged, family):
            return np.bincount(family[np.unique(answers)])[family[answers]]
        family = merged
