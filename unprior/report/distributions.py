"""The distribution of answers in each group of questions, grouped by what the split shifts."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.prior import spellings, token_texts
from unprior.eval.shift import shift_beyond_chance, shifts, tally
from unprior.store.corpus import Corpus
from unprior.store.tables import texts

MOST_GROUPS = 150
MOST_ANSWERS = 8
_CLEARLY_MORE = 0.05
_NAMED = {"red": "#d43d2a", "green": "#2e9e4f", "blue": "#2f6fd6", "yellow": "#f0d335", "purple": "#8e4bb5"}
_NAMED |= {"black": "#222222", "white": "#fafafa", "orange": "#ef8a17", "pink": "#f2a2c0", "brown": "#8a5a33"}
_NAMED |= {"gray": "#8c8c8c", "grey": "#8c8c8c", "silver": "#b4b8bd", "tan": "#d2b48c", "gold": "#d4af37"}
_NAMED |= {"yes": "#0072b2", "no": "#f5c567"}
_OTHERS = ("#4b3a82", "#9fd4f5", "#007a5a", "#f0b6d6", "#a34700", "#dcd46a", "#33606e", "#b9e2c4", "#8b2f62", "#c9c2f0")


def groups_of(corpus: Corpus, rows: np.ndarray, answers: np.ndarray) -> tuple[str, np.ndarray]:
    """What conditions the prior, and its value for each question: the whole text only if that shifts clearly more."""
    kind, groups = "question type", corpus.questions.question_type
    if "concept" in corpus.declared["split"].columns:
        kind, groups = "concept", corpus.column("split", "concept", np.arange(len(corpus.questions)))
    whole = texts(token_texts(corpus.questions))
    usual, by_text = (shift_beyond_chance(one[rows], answers, corpus.split[rows] == "test") for one in (groups, whole))
    return ("question", whole) if by_text > usual + _CLEARLY_MORE else (kind, groups)


def _style(answer: str, ranks: Mapping[str, int]) -> str:
    """An answer has one colour on the whole page, and a colour's name has that colour. The text on it stays legible."""
    place = int(answer) if answer.isascii() and answer.isdigit() and len(answer) < 9 else ranks.get(answer)
    colour = _NAMED.get(answer) or _OTHERS[(zlib.crc32(answer.encode()) if place is None else place) % len(_OTHERS)]
    is_dark = np.dot(list(bytes.fromhex(colour[1:])), (0.3, 0.59, 0.11)) < 140
    return f"background:{colour};color:{'#fff' if is_dark else '#000'}"


def _legend(bars: Mapping[str, Counter[str]]) -> list[str]:
    """The answers that have the largest share of any bar."""
    weight: Counter[str] = Counter()
    for counts in bars.values():
        for answer, count in counts.most_common(MOST_ANSWERS):
            weight[answer] = max(weight[answer], 10**6 * count // counts.total())
    legend = [answer for answer, _ in weight.most_common(MOST_ANSWERS)]
    return (
        sorted(legend, key=int) if all(one.isascii() and one.isdigit() and len(one) < 9 for one in legend) else legend
    )


def distributions(corpus: Corpus, predicted: Mapping[str, tuple[np.ndarray, Sequence[str]]]) -> dict[str, Any]:
    """`predicted` holds, for each model, the rows of the test questions and its answers."""
    rows = corpus.rows("train", "test")
    rows = rows[corpus.questions.answers[rows, 0] >= 0]
    normalise = normaliser(corpus.questions)
    answers = texts(list(map(normalise, corpus.questions.answer[rows].tolist())))
    kind, groups = groups_of(corpus, rows, answers)
    sides = {
        side: tally(groups[rows[own]], answers[own])
        for side in ("train", "test")
        for own in [corpus.split[rows] == side]
    }
    moved, sizes = shifts(sides["train"], sides["test"]), Counter(groups[rows].tolist())
    sides |= {label: tally(groups[own], map(normalise, given)) for label, (own, given) in predicted.items()}
    common = [answer for answer, _ in Counter(answers.tolist()).most_common() if answer not in _NAMED]
    ranks, spelling, charts = {one: rank for rank, one in enumerate(common)}, spellings(corpus.questions.take(rows)), []
    for name in sorted(sizes, key=lambda name: (-round(moved.get(name, -1), 2), -sizes[name]))[:MOST_GROUPS]:
        bars = {label: found[name] for label, found in sides.items()}
        legend = _legend(bars)
        shares = {
            label: (one.total(), [100 * one[answer] / (one.total() or 1) for answer in legend])
            for label, one in bars.items()
        }
        named = [(spelling.get(answer, answer), _style(answer, ranks)) for answer in legend]
        charts.append({"name": name, "shift": moved.get(name), "legend": named, "bars": shares})
    return {"kind": kind, "charts": charts, "groups": len(sizes)}
