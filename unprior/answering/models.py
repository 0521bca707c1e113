"""The audit's earlier way to a model that takes photos. It goes once the audit calls `open_answerer`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unprior.answering.functions import _label
from unprior.answering.opening import open_answerer
from unprior.output.drawing import PhotoIndex
from unprior.store.corpus import Corpus
from unprior.store.store import Store
from unprior.userio.archives import Member


def photos_for(corpus: Corpus, probes: Any, folders: Sequence[Path], cache: Path) -> Mapping[int, Member]:
    rows = np.setdiff1d(np.concatenate([asked.shown for asked in probes.values()]), [-1])
    photos = PhotoIndex(folders, cache).of(corpus.questions.take(rows))
    return {row: photos[corpus.questions.image_id[row]] for row in rows.tolist()}


def label_of(model: Any) -> str:
    return model if isinstance(model, str) else _label(model)


def ask_all(answerer: Any, corpus: Corpus, probes: Any) -> dict[str, Any]:
    rows, shown, texts = (np.concatenate(column) for column in zip(*probes.values(), strict=True))
    images = [corpus.questions.image_id[row] if row >= 0 else None for row in shown]
    replies = iter(answerer.answer(corpus.questions.take(rows), images, texts.tolist()))
    return {kind: [next(replies) for _ in asked.rows] for kind, asked in probes.items()}


def ask_model(model: Any, corpus: Corpus, probes: Any, photos: Any, cache: Path, device: str, fresh: bool) -> Any:
    by_id = {corpus.questions.image_id[row]: photo for row, photo in photos.items()}
    answerer = open_answerer(model, store=Store(cache.parent), photos=by_id, device=device, fresh=fresh)
    return ask_all(answerer, corpus, probes)
