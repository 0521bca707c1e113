"""What a model is asked in an audit."""

from typing import NamedTuple

import numpy as np

from unprior.eval.swaps import other_images
from unprior.store.corpus import Corpus

BLIND = -1


class Asked(NamedTuple):
    rows: np.ndarray
    """The corpus's questions."""
    shown: np.ndarray
    """For each, a question whose image is shown, or `BLIND`."""
    texts: list[str]


Probes = dict[str, Asked]
"""By kind. `original`, `blind` and `swapped` are the audited questions. `usual` are questions that follow the training
priors, which a shifted split lacks; only such questions have stored paraphrases, and `reworded` asks those.
"""


def _sample(rows: np.ndarray, limit: int | None, seed: int) -> np.ndarray:
    """A larger limit draws the same ones and more."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:limit])


def _paraphrases(corpus: Corpus, rows: np.ndarray) -> list[list[str]]:
    if "paraphrases" not in corpus.artifacts:
        return [[] for _ in rows]
    name = "paraphrases" if "paraphrases" in corpus.declared["paraphrases"].columns else "paraphrase"
    found, routes = (corpus.column("paraphrases", column, rows) for column in (name, "route"))
    pairs = zip(found.reshape(len(rows), -1).tolist(), routes, strict=True)
    return [[text for text in texts if text and route != "unchanged"] for texts, route in pairs]


def as_they_are(corpus: Corpus, rows: np.ndarray) -> Asked:
    return Asked(rows, rows, corpus.questions.question[rows].tolist())


def draw_probes(corpus: Corpus, split: str = "test", limit: int | None = None, seed: int = 0) -> Probes:
    every = corpus.rows(split)
    limit = None if limit is None or limit >= len(every) else limit
    rows = _sample(every, limit, seed)
    original = as_they_are(corpus, rows)
    probes = {"original": original, "blind": original._replace(shown=np.full(len(rows), BLIND))}
    images = corpus.questions.image_id[rows]
    if (others := other_images(images, seed)) is not None:
        row_of = dict(zip(images.tolist(), rows.tolist(), strict=True))
        probes["swapped"] = original._replace(shown=np.array([row_of[image] for image in others.tolist()]))
    held = corpus.rows("val")
    if not len(held) and "paraphrases" in corpus.artifacts:
        held = _sample(corpus.rows("train"), len(every), seed)
    if len(held):
        found = dict(zip(held.tolist(), _paraphrases(corpus, held), strict=True))
        changed = np.array([row for row, texts in found.items() if texts], dtype=np.int64)
        held = _sample(changed if limit and len(changed) else held, limit and (limit + 1) // 2, seed)
        probes["usual"] = as_they_are(corpus, held)
        if pairs := [(row, text) for row in held.tolist() for text in found[row]]:
            again = np.array([row for row, _ in pairs])
            probes["reworded"] = Asked(again, again, [text for _, text in pairs])
    return probes
