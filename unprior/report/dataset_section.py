"""What a page shows of a dataset."""

import re
from collections import Counter
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from unprior.report.distributions import distributions
from unprior.report.frames import Frames, Mark, Photos
from unprior.report.gallery import described, drawn
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.stage_names import FEATURES, PARAPHRASES, QUESTIONS, RANKING, SPLIT
from unprior.store.store import Store

_WORD = re.compile(r"(\w+)")
_BEST_REGIONS = 3


def marked(text: str, other: str) -> list[str]:
    """Cut `text` into pieces, which are by turns shared with `other` and changed."""
    pieces, left = [""], Counter(_WORD.findall(other.lower()))
    for index, piece in enumerate(_WORD.split(text)):
        left[piece.lower()] -= 1
        if index % 2 and left[piece.lower()] < 0:
            pieces += [piece, ""]
        else:
            pieces[-1] += piece
    return pieces


def _pairs(corpus: Corpus, budget: int) -> dict[str, Any]:
    """List the distinct changed pairs, the least similar first, as many as fit in `budget` bytes."""
    rows = corpus.rows("train", "val")
    text, route, similarity = (corpus.column(PARAPHRASES, name, rows) for name in ("paraphrase", "route", "similarity"))
    order = [index for index in similarity.argsort(kind="stable").tolist() if route[index] != "unchanged"]
    originals = corpus.questions.question[rows]
    distinct: dict[tuple[str, str], int] = {}
    for index in order:
        distinct.setdefault((originals[index], text[index]), index)
    pairs = []
    for (original, paraphrase), index in distinct.items():
        rating = None if np.isnan(similarity[index]) else round(float(similarity[index]), 3)
        pairs.append([marked(original, paraphrase), marked(paraphrase, original), route[index], rating])
        budget -= len(htmlsafe_json_dumps(pairs[-1], separators=(",", ":")))
        if budget < 0:
            break
    return {"pairs": pairs, "distinct": len(distinct)}


def _ranked(corpus: Corpus, frames: Frames) -> list[dict[str, Any]]:
    """Show some training questions with the regions that the teacher ranked first."""
    rows, entries = drawn(corpus.rows("train")), []
    for row, ranking in zip(rows, corpus.column(RANKING, "regions", np.array(rows)).tolist(), strict=True):
        best = [region for region in ranking[:_BEST_REGIONS] if region >= 0]
        marks = [Mark(region, 1 - rank / _BEST_REGIONS, str(rank + 1)) for rank, region in enumerate(best)]
        entries.append(described(corpus.questions, row) | {"frame": frames.frame(corpus, row, marks)})
    return entries


def _added(corpus: Corpus, stage: str, frames: Frames) -> list[dict[str, Any]]:
    """Show some of a stage's samples, with the regions that they hide and the question that they come from."""
    entries = []
    for row in drawn(np.flatnonzero((corpus.sources == stage) & (corpus.image_rows >= 0))):
        hidden = [region for region in corpus.hidden(np.array([row]))[0].tolist() if region >= 0]
        entry = described(corpus.questions, row) | {"hidden": len(hidden)}
        entry["frame"] = frames.frame(corpus, row, [Mark(region, style="hidden") for region in hidden])
        if corpus.parents[row] >= 0:
            entry["parent"] = described(corpus.questions, corpus.parents[row])
        entries.append(entry)
    return entries


def _stages_to_read(store: Store, dataset: Dataset) -> list[str]:
    """Choose the stages to open. Boxes are done without where the features were not pulled."""
    stages = [QUESTIONS, SPLIT, *(stage for stage in (PARAPHRASES, *dataset.sample_stages) if stage in dataset.stages)]
    if FEATURES in dataset.stages and (dataset.skip_missing or store.has(dataset.stages[FEATURES])):
        stages += [stage for stage in (FEATURES, RANKING) if stage in dataset.stages]
    return stages


def dataset_section(
    store: Store, dataset: Dataset, photos: Photos, *, budget: int, with_distributions: bool
) -> dict[str, Any]:
    """`budget` is the bytes that the paraphrases may take."""
    records = dataset.require(_stages_to_read(store, dataset), "a report")
    corpus, frames = store.corpus(records, dataset.skip_missing), photos.frames(dataset.stages)
    samples = [*dataset.samples.rows(dataset.stages), *((f"added by {stage}", n) for stage, n in dataset.added.items())]
    section: dict[str, Any] = {"dataset": dataset, "samples": samples}
    if with_distributions:
        section["distributions"] = distributions(corpus, {})
        shown = drawn(corpus.rows("test", "val", "train"))
        section["questions"] = [
            described(corpus.questions, row) | {"frame": frames.frame(corpus, row)} for row in shown
        ]
    if PARAPHRASES in records:
        section["paraphrases"] = records[PARAPHRASES].statistics | _pairs(corpus, budget)
    if RANKING in records:
        section["ranked"] = _ranked(corpus, frames)
    with_samples = corpus.with_samples()
    section["added"] = [
        records[stage].statistics | {"stage": stage, "entries": _added(with_samples, stage, frames)}
        for stage in dataset.sample_stages
    ]
    return section
