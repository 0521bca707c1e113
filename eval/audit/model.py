"""A model's measures, from its answers to the probes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.audit.intervals import Resampled
from unprior.eval.audit.probes import Probes
from unprior.eval.audit.rules import Shortcuts
from unprior.eval.audit.tails import head_and_tail
from unprior.eval.audit.verdict import verdict
from unprior.eval.prior import Prior
from unprior.eval.scoring import Scorer
from unprior.store.corpus import Corpus
from unprior.store.questions import Questions

MEASURES = {
    "accuracy": "accuracy",
    "blind": "blind",
    "swapped": "with another image",
    "unchanged": "answers that stay with another image",
    "consistency": "answers that stay when reworded",
    "head": "on frequent answers (head)",
    "tail": "on rare answers (tail)",
    "counterexamples": "on the shortcuts' counterexamples",
}
EXAMPLES = 8
Answers = Mapping[str, Sequence[str]]
"""To each kind of probe that was asked."""


def _same(questions: Questions, answers: Sequence[str], others: Sequence[str]) -> np.ndarray:
    normalise = normaliser(questions)
    return np.array(
        [normalise(one) == normalise(other) for one, other in zip(answers, others, strict=True)], dtype=float
    )


def _only(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.where(where, values, np.nan)


def _worst(asked: Questions, answers: Answers, found: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Wrong answers; first those that another image left as they were, and that the prior gives too."""
    faults = sum(np.nan_to_num(found.get(name, 0)) for name in ("unchanged", "follows")) + np.zeros(len(asked))
    order = np.random.default_rng(0).permutation(np.flatnonzero(found["accuracy"] == 0))
    return [
        {"question": asked.question[row], "image": asked.image_id[row], "truth": asked.answer[row]}
        | {kind: answers[kind][row] for kind in ("original", "swapped", "blind") if kind in answers}
        for row in sorted(order.tolist(), key=lambda row: -faults[row])[:EXAMPLES]
    ]


def audit_model(
    corpus: Corpus, probes: Probes, answers: Answers, scorer: Callable[[Questions], Scorer]
) -> dict[str, Any]:
    questions, rows = corpus.questions, probes["original"].rows
    asked, whole = questions.take(rows), corpus.rows(corpus.split[rows[0]])
    scores = scorer(asked).scores
    right = scores(answers["original"])
    found = {"accuracy": right} | {kind: scores(answers[kind]) for kind in ("blind", "swapped") if kind in answers}
    if "swapped" in answers:
        found["unchanged"] = _same(asked, answers["original"], answers["swapped"])
    for name, is_in in zip(("head", "tail"), head_and_tail(questions.take(whole)), strict=True):
        found[name] = _only(right, is_in[np.searchsorted(whole, rows)])
    groups = [(rows, found)]
    if len(train := questions.take(corpus.rows("train"))):
        prior = Prior(train)
        found["counterexamples"] = _only(right, Shortcuts(train).counterexamples(asked))
        found |= {
            "prior": scores(guesses := prior.answers(asked)),
            "follows": _same(asked, answers["original"], guesses),
        }
        for kind in ("original", "usual"):
            if kind == "original" or (kind in answers and corpus.split[probes[kind].rows[0]] != "train"):
                own = questions.take(probes[kind].rows)
                got, is_usual = scorer(own).scores(answers[kind]), prior.is_right(own)
                groups.append((probes[kind].rows, {"usual": _only(got, is_usual), "unusual": _only(got, ~is_usual)}))
    if "reworded" in answers:
        before, again = dict(zip(probes["usual"].rows.tolist(), answers["usual"], strict=True)), probes["reworded"].rows
        groups.append(
            (again, {"consistency": _same(asked, [before[row] for row in again.tolist()], answers["reworded"])})
        )
    measures = {
        name: np.concatenate([own.get(name, np.full(len(part), np.nan)) for part, own in groups])
        for name in dict.fromkeys(name for _, own in groups for name in own)
    }
    resampled = Resampled(measures, questions.image_id[np.concatenate([part for part, _ in groups])])
    estimates = {name: resampled.of(name) for name in MEASURES}
    return {
        "questions": len(rows),
        **{name: one and one.mean for name, one in estimates.items()},
        "intervals": {name: [one.low, one.high] for name, one in estimates.items() if one},
        "counts": {name: int((~np.isnan(measures[name])).sum()) for name, one in estimates.items() if one},
        "verdict": verdict(resampled),
        "examples": _worst(asked, answers, found),
    }
