"""What a model is asked in an audit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unprior.auditing.benchmark import Benchmark
from unprior.eval.choices import can_rotate, rotated
from unprior.eval.swaps import other_images
from unprior.store.questions import Questions

ORIGINAL, BLIND, SWAPPED = "original", "blind", "swapped"
"""The audited questions: with their own image, with none, and with another."""
ROTATED = "rotated"
"""The same with their options in each other rotation."""
USUAL, REWORDED = "usual", "reworded"
"""Questions of val, which follow the training priors where a shifted split does not; and their stored paraphrases."""


class Probe(NamedTuple):
    kind: str
    row: int
    """Of the benchmark's questions."""
    shown: str | None
    """The id of the image to show, or None."""
    text: str
    turn: int = 0
    """By how many places the options are rotated."""


@dataclass(frozen=True)
class Probes:
    each: list[Probe]
    questions: Questions
    """A row for each probe, with its options as they are asked."""

    @property
    def shown(self) -> list[str | None]:
        return [probe.shown for probe in self.each]

    @property
    def texts(self) -> list[str]:
        return [probe.text for probe in self.each]

    def of(self, kind: str) -> np.ndarray:
        """Return the places of the probes of one kind."""
        return np.flatnonzero([probe.kind == kind for probe in self.each])

    def rows(self, places: np.ndarray) -> np.ndarray:
        """Return the benchmark's rows that those probes ask."""
        return np.array([self.each[place].row for place in places.tolist()], dtype=np.int64)


def _collected(benchmark: Benchmark, each: list[Probe]) -> Probes:
    questions = benchmark.questions.take(np.array([probe.row for probe in each], dtype=np.int64))
    turns = np.array([probe.turn for probe in each])
    for turn in sorted(set(turns.tolist()) - {0}):
        places = np.flatnonzero(turns == turn)
        turned = rotated(questions.take(places), turn)
        questions.options[places], questions.choice[places] = turned.options, turned.choice
    return Probes(each, questions)


def _sample(questions: Questions, rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """Draw `limit` questions, each with all its rotations. A larger limit draws the same ones and more."""
    random = np.random.default_rng(seed)
    if not len(questions.group):
        return np.sort(random.permutation(rows)[:limit])
    groups = questions.group[rows]
    return rows[np.isin(groups, random.permutation(np.unique(groups))[:limit])]


def _as_they_are(kind: str, questions: Questions, rows: np.ndarray) -> list[Probe]:
    columns = (rows.tolist(), questions.image_id[rows].tolist(), questions.question[rows].tolist())
    return [Probe(kind, *values) for values in zip(*columns, strict=True)]


def _rotations(questions: Questions, originals: list[Probe]) -> list[Probe]:
    """List the other rotations of the options, unless the benchmark holds them already."""
    if len(questions.group) or not questions.has_options:
        return []
    options = {probe.row: questions.options_of(probe.row) for probe in originals}
    return [
        probe._replace(kind=ROTATED, turn=turn)
        for probe in originals
        if can_rotate(options[probe.row])
        for turn in range(1, len(options[probe.row]))
    ]


def _usual_and_reworded(benchmark: Benchmark, limit: int | None, seed: int) -> list[Probe]:
    """Draw half as many questions of val, or of train if only that has paraphrases, and their paraphrases."""
    questions, rows = benchmark.questions, benchmark.rows_of("val")
    has_val = len(rows) > 0
    if not has_val:
        rows = _sample(questions, benchmark.rows_of("train"), len(benchmark.rows), seed)
    if not len(rows):
        return []
    paraphrases = dict(zip(rows.tolist(), benchmark.paraphrases(rows), strict=True))
    reworded = np.array([row for row, texts in paraphrases.items() if texts], dtype=np.int64)
    if not has_val and not len(reworded):
        return []
    if limit:
        rows = _sample(questions, reworded if len(reworded) else rows, (limit + 1) // 2, seed)
    usual = _as_they_are(USUAL, questions, rows)
    return usual + [probe._replace(kind=REWORDED, text=text) for probe in usual for text in paraphrases[probe.row]]


def only_originals(benchmark: Benchmark, rows: np.ndarray) -> Probes:
    """Return the probes that ordinary predictions answer."""
    return _collected(benchmark, _as_they_are(ORIGINAL, benchmark.questions, rows))


def draw_probes(benchmark: Benchmark, limit: int | None = None, seed: int = 0) -> Probes:
    """Draw every kind of probe for a sample of `limit` questions, or for all."""
    questions = benchmark.questions
    rows = _sample(questions, benchmark.rows, limit, seed)
    originals = _as_they_are(ORIGINAL, questions, rows)
    each = originals + [probe._replace(kind=BLIND, shown=None) for probe in originals]
    others = other_images(questions.image_id[rows], seed)
    if others is not None:
        pairs = zip(originals, others.tolist(), strict=True)
        each += [probe._replace(kind=SWAPPED, shown=image) for probe, image in pairs]
    each += _rotations(questions, originals)
    each += _usual_and_reworded(benchmark, limit if len(rows) < len(benchmark.rows) else None, seed)
    return _collected(benchmark, each)
