"""Head and tail answers, as in GQA-OOD (Kervadec et al. 2021), with the question type as the group."""

from collections import Counter

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.shift import tally
from unprior.store.questions import Questions

ALPHA = 1.2
"""An answer is rare if it has under this many times its group's mean count."""


def _evenness(counts: Counter[str]) -> float:
    """Return the entropy of a group's answers, as a share of the most that it could be."""
    if len(counts) == 1:
        return 1.0
    shares = np.array(list(counts.values())) / counts.total()
    return float(-(shares * np.log(shares)).sum() / np.log(len(shares)))


def head_and_tail(questions: Questions) -> tuple[np.ndarray, np.ndarray]:
    """Tell whether each question is in the head, and whether in the tail. Only the most uneven groups have either."""
    kinds, answers = questions.question_type.tolist(), list(map(normaliser(questions), questions.answer.tolist()))
    groups = tally(kinds, answers)
    evenness = {name: _evenness(counts) for name, counts in groups.items()}
    most_even = np.mean(list(evenness.values())) - np.std(list(evenness.values())) + 1e-9
    rare_below = {name: ALPHA * counts.total() / len(counts) for name, counts in groups.items()}
    is_kept = np.array([evenness[kind] <= most_even for kind in kinds])
    is_rare = np.array([groups[kind][answer] < rare_below[kind] for kind, answer in zip(kinds, answers, strict=True)])
    return is_kept & ~is_rare, is_kept & is_rare
