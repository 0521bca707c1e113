"""The distribution of answers for each question type or concept."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unprior.eval.answers import normalise
from unprior.store.corpus import Corpus

MOST_GROUPS = 150
COLOURS = 8


def groups_of(corpus: Corpus) -> tuple[str, np.ndarray]:
    """What conditions the prior, and its value for each question."""
    if "concept" in corpus.declared["split"].columns:
        return "concept", corpus.column("split", "concept", np.arange(len(corpus.questions)))
    return "question type", corpus.questions.question_type


def _tally(groups: np.ndarray, answers: Sequence[str]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for (group, answer), count in Counter(zip(groups.tolist(), answers, strict=True)).items():
        found[group][normalise(answer)] += count
    return found


def _chart(name: str, bars: Mapping[str, Counter[str]]) -> dict[str, Any]:
    """The answers that have the largest share of any bar get a colour each; the rest are grey."""
    weight: Counter[str] = Counter()
    for counts in bars.values():
        for answer, count in counts.most_common(COLOURS):
            weight[answer] = max(weight[answer], 10**6 * count // counts.total())
    legend = [answer for answer, _ in weight.most_common(COLOURS)]
    if all(answer.isascii() and answer.isdigit() and len(answer) < 9 for answer in legend):
        legend.sort(key=int)
    rows = [
        {
            "label": label,
            "total": counts.total(),
            "shares": [100 * counts[one] / (counts.total() or 1) for one in legend],
        }
        for label, counts in bars.items()
    ]
    return {"name": name, "legend": legend, "bars": rows}


def distributions(corpus: Corpus, predicted: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> dict[str, Any]:
    """`predicted` holds, for each model, the rows of the test questions and its answers."""
    kind, groups = groups_of(corpus)
    answered = {
        side: rows[corpus.questions.answers[rows, 0] >= 0] for side in ("train", "test") for rows in [corpus.rows(side)]
    }
    sides = {side: _tally(groups[rows], corpus.questions.answer[rows].tolist()) for side, rows in answered.items()}
    sizes = Counter(groups[np.concatenate(list(answered.values()))].tolist())
    sides |= {label: _tally(groups[rows], answers) for label, (rows, answers) in predicted.items()}
    charts = [
        _chart(name, {label: found[name] for label, found in sides.items()})
        for name, _ in sizes.most_common(MOST_GROUPS)
    ]
    return {"kind": kind, "charts": charts, "groups": len(sizes)}
