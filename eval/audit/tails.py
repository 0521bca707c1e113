"""Head and tail answers, as in GQA-OOD (Kervadec et al. 2021), with the question type as the group."""

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.shift import tally
from unprior.store.questions import Questions

ALPHA = 1.2


def head_and_tail(questions: Questions) -> tuple[np.ndarray, np.ndarray]:
    """Whether each question is in either. Only the groups whose answers are the most uneven count."""
    kinds, answers = questions.question_type.tolist(), list(map(normaliser(questions), questions.answer.tolist()))
    groups, evenness = tally(kinds, answers), {}
    for name, counts in groups.items():
        shares = np.array(list(counts.values())) / counts.total()
        evenness[name] = -(shares * np.log(shares)).sum() / np.log(len(shares)) if len(shares) > 1 else 1.0
    most = np.mean(list(evenness.values())) - np.std(list(evenness.values())) + 1e-9
    rare = {name: ALPHA * counts.total() / len(counts) for name, counts in groups.items()}
    is_kept = np.array([evenness[kind] <= most for kind in kinds])
    is_rare = np.array([groups[kind][answer] < rare[kind] for kind, answer in zip(kinds, answers, strict=True)])
    return is_kept & ~is_rare, is_kept & is_rare
