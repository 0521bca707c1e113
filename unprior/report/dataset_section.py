"""What a page shows of a dataset."""

import re
from collections import Counter
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from unprior.report.distributions import distributions
from unprior.report.frames import Frames
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.store import Store

GALLERY = 12
_WORD = re.compile(r"(\w+)")


def drawn(rows: np.ndarray, count: int = GALLERY) -> list[int]:
    """The same every time, and not picked for how they turned out."""
    return np.random.default_rng(0).permutation(rows)[:count].tolist()


def marked(text: str, other: str) -> list[str]:
    """`text` in pieces, which are by turns shared with `other` and changed."""
    pieces, left = [""], Counter(_WORD.findall(other.lower()))
    for index, piece in enumerate(_WORD.split(text)):
        left[piece.lower()] -= 1
        if index % 2 and left[piece.lower()] < 0:
            pieces += [piece, ""]
        else:
            pieces[-1] += piece
    return pieces


def _pairs(corpus: Corpus, budget: int) -> dict[str, Any]:
    """The distinct changed pairs, the least similar first, as many as fit in `budget` bytes."""
    rows = corpus.rows("train", "val")
    text, route, similarity = (
        corpus.column("paraphrases", name, rows) for name in ("paraphrase", "route", "similarity")
    )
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


def dataset_section(
    store: Store, dataset: Dataset, frames: Frames, budget: int, with_distributions: bool
) -> dict[str, Any]:
    optional = [stage for stage in ("features", "paraphrases", "regions") if stage in dataset.stages]
    if not dataset.skip_missing and ("regions" not in optional or not store.has(dataset.stages["features"])):
        optional = [stage for stage in optional if stage == "paraphrases"]
    records = dataset.require(["questions", "split", *optional], "a report")
    corpus = store.corpus(records, dataset.skip_missing)
    section: dict[str, Any] = {"dataset": dataset, "samples": dataset.samples.rows(dataset.stages)}
    if with_distributions:
        section["distributions"] = distributions(corpus, {})
    if "paraphrases" in records:
        section["paraphrases"] = records["paraphrases"].statistics | _pairs(corpus, budget)
    if "regions" in records:
        rows = drawn(corpus.rows("train"))
        section["teacher"] = [
            {
                "question": corpus.questions.question[row],
                "answer": corpus.questions.answer[row],
                "frame": frames.frame(
                    corpus, row, [(one, 1 - rank / 3, str(rank + 1)) for rank, one in enumerate(best[:3]) if one >= 0]
                ),
            }
            for row, best in zip(rows, corpus.column("regions", "regions", np.array(rows)).tolist(), strict=True)
        ]
    return section
