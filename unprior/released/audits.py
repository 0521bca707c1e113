"""An audit step by step: draw the probes, find their photos, ask a model, and measure."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unprior.answering.asking import PhotoAnswerer
from unprior.answering.functions import _label
from unprior.answering.opening import _photo_model
from unprior.auditing import model as measuring
from unprior.auditing import probes as probing
from unprior.auditing.benchmark import Benchmark
from unprior.auditing.printing import side_by_side
from unprior.auditing.replies import scored
from unprior.auditing.saved import read_audits
from unprior.augment.features.pixels import PhotoIndex
from unprior.eval.counting import CountScorer
from unprior.eval.scoring import Scorer
from unprior.report.frames import Frames
from unprior.store.artifacts import Record
from unprior.store.corpus import Corpus
from unprior.store.questions import Questions
from unprior.store.store import Store
from unprior.userio.archives import Member
from unprior.userio.files import digest
from unprior.userio.settings import Table

BLIND = -1


class Asked(NamedTuple):
    rows: np.ndarray
    """The corpus's questions."""
    shown: np.ndarray
    """For each, a question whose image is shown, or `BLIND`."""
    texts: list[str]


Probes = dict[str, Asked]
"""By kind."""
Answers = Mapping[str, Sequence[str]]
Photos = Mapping[int, Member]
"""By the row of a question."""


def as_they_are(corpus: Corpus, rows: np.ndarray) -> Asked:
    return Asked(rows, rows, corpus.questions.question[rows].tolist())


def draw_probes(corpus: Corpus, split: str = "test", limit: int | None = None, seed: int = 0) -> Probes:
    """Draw every kind of probe but the rotations of options, which `Asked` cannot hold."""
    drawn = probing.draw_probes(Benchmark.of_corpus(corpus, "vqa", split), limit, seed).each
    row_of = {probe.shown: probe.row for probe in drawn if probe.kind not in (probing.SWAPPED, probing.BLIND)}
    row_of[None] = BLIND
    probes = {}
    for kind in dict.fromkeys(probe.kind for probe in drawn if probe.kind != probing.ROTATED):
        of_kind = [probe for probe in drawn if probe.kind == kind]
        rows, shown = np.array([(probe.row, row_of[probe.shown]) for probe in of_kind]).T
        probes[kind] = Asked(rows, shown, [probe.text for probe in of_kind])
    return probes


def _in_one_list(corpus: Corpus, probes: Probes) -> probing.Probes:
    each = [
        probing.Probe(kind, row, None if shown == BLIND else corpus.questions.image_id[shown], text)
        for kind, asked in probes.items()
        for row, shown, text in zip(asked.rows.tolist(), asked.shown.tolist(), asked.texts, strict=True)
    ]
    return probing.Probes(each, corpus.questions.take(np.array([probe.row for probe in each])))


def photos_for(corpus: Corpus, probes: Probes, folders: Sequence[Path], cache: Path) -> Photos:
    rows = np.setdiff1d(np.concatenate([part for asked in probes.values() for part in asked[:2]]), [BLIND])
    photos = PhotoIndex(folders, cache).of(corpus.questions.take(rows))
    return {row: photos[corpus.questions.image_id[row]] for row in rows.tolist()}


def label_of(model: Any) -> str:
    return model if isinstance(model, str) else _label(model)


def ask_model(
    model: Any, corpus: Corpus, probes: Probes, photos: Photos, cache: Path, device: str, fresh: bool
) -> Answers:
    opened = _photo_model(model, endpoint=None, name=None, workers=None, max_tokens=None, device=device)
    by_image = {corpus.questions.image_id[row]: photo for row, photo in photos.items()}
    listed = _in_one_list(corpus, probes)
    replies = PhotoAnswerer(opened, by_image, cache, fresh=fresh).answer(listed.questions, listed.shown, listed.texts)
    return {kind: [replies[place] or "" for place in listed.of(kind).tolist()] for kind in probes}


def audit_model(corpus: Corpus, probes: Probes, answers: Answers, scorer: Callable[[Questions], Scorer]) -> Table:
    """Measure as `unprior audit` does. `scorer` only tells the task: answers are always normalised."""
    rows = probes[probing.ORIGINAL].rows
    sample = scorer(corpus.questions.take(rows))
    benchmark = Benchmark.of_corpus(
        corpus, "count" if isinstance(sample, CountScorer) else "vqa", corpus.split[rows[0]]
    )
    listed = _in_one_list(corpus, {kind: probes[kind] for kind in answers})
    replies = [reply for of_kind in answers.values() for reply in of_kind]
    return measuring.audit_model(benchmark, scored(benchmark, listed, replies, normalise=True))


def audit_sections(store: Store, named: Sequence[tuple[str, Mapping[str, Record]]], frames: Frames) -> list[Table]:
    """List the saved audits of each named set of stages, once each."""
    sections: dict[str, Table] = {}
    for name, stages in named:
        audits = read_audits(store, stages)
        if audits:
            sections.setdefault(digest(audits), {"name": name, "table": side_by_side(audits), "audits": audits})
    for section in sections.values():
        for example in (example for audit in section["audits"] for example in audit["examples"]):
            example["frame"] = frames.photo(example["image"])
    return list(sections.values())
