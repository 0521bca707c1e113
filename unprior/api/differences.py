"""`diff`: what differs between two datasets, or two states of one."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from unprior.store.artifacts import Record
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.features import Features
from unprior.store.overlap import moves
from unprior.store.store import Store
from unprior.userio.errors import examples
from unprior.userio.settings import Table, flatten

_SHOWN = 5


def _compared(before: Mapping[Any, Any], after: Mapping[Any, Any]) -> Table:
    kinds = {
        "added": [key for key in after if key not in before],
        "removed": [key for key in before if key not in after],
        "changed": [key for key in after if key in before and before[key] != after[key]],
    }
    return {kind: len(keys) for kind, keys in kinds.items()} | {
        "examples": {kind: keys[:_SHOWN] for kind, keys in kinds.items() if keys}
    }


def _questions(corpus: Corpus) -> dict[Any, Any]:
    questions = corpus.questions
    answers = map(tuple, np.append(questions.answer_texts, "")[questions.answers].tolist())
    given = (tuple(filter(None, row)) for row in answers)
    return dict(
        zip(
            questions.ids(),
            zip(questions.image_id, questions.question, questions.answer, given, strict=True),
            strict=True,
        )
    )


def _paraphrases(corpus: Corpus) -> dict[Any, Any]:
    if "paraphrases" not in corpus.artifacts:
        return {}
    has, columns = corpus.listed("paraphrases", np.arange(len(corpus.questions)), ())
    lists = columns.get("paraphrases") or [[text] for text in columns["paraphrase"]]
    return dict(zip(corpus.questions.take(np.flatnonzero(has)).ids(), lists, strict=True))


def _photos(store: Store, corpus: Corpus, record: Record | None) -> Mapping[str, object]:
    """Each image with features, by its photo's checksum where that is kept; else those that the questions name."""
    if record is None or not store.has(record):
        return dict.fromkeys(corpus.questions.image_id.tolist())
    features = Features(store.open(record))
    checksums = features.checksums()
    return {image: checksums.get(image) for image in features.ids}


def _settings(dataset: Dataset) -> Table:
    tables = {stage: record.origin.settings for stage, record in dataset.stages.items()}
    return flatten(tables | {"train": dataset.train, "task": dataset.task, "skip_missing": dataset.skip_missing})


def diff(store: Store, before: Dataset, after: Dataset) -> Table:
    both = (before, after)
    with store.in_use():
        wanted = [
            {name: one.stages[name] for name in ("questions", "split", "paraphrases") if name in one.stages}
            for one in both
        ]
        old, new = corpora = [
            store.corpus(
                {name: one for name, one in own.items() if name == "questions" or store.has(one)}
                or dataset.require(["questions"], "diff")
            )
            for own, dataset in zip(wanted, both, strict=True)
        ]
        known, photos = (
            _photos(store, corpus, one.stages.get("features")) for corpus, one in zip(corpora, both, strict=True)
        )
        # Without a checksum on both sides, nothing says that a photo changed.
        known = {image: one if one and photos.get(image) else photos.get(image) for image, one in known.items()}
        found = {
            "questions": _compared(_questions(old), _questions(new)),
            "photos": _compared(known, photos),
            "splits": dict(Counter(moves(old, new))),
            "paraphrases": _compared(_paraphrases(old), _paraphrases(new)),
        }
    versions = [{stage: record.version for stage, record in one.stages.items()} for one in both]
    common = before.stages.keys() & after.stages.keys() | {"train", "task", "skip_missing"}
    settings = [{key: one for key, one in _settings(own).items() if key.partition(".")[0] in common} for own in both]
    for name, (one, other) in {"stages": versions, "settings": settings}.items():
        found[name] = {key: [one.get(key), other.get(key)] for key in one | other if one.get(key) != other.get(key)}
    return found


def describe(found: Table) -> list[str]:
    lines = [
        f"{name}: "
        + "; ".join(
            f"{found[name][kind]:,} {kind} ({examples(shown, 3)})" for kind, shown in found[name]["examples"].items()
        )
        for name in ("questions", "photos", "paraphrases")
        if found[name]["examples"]
    ]
    lines += [f"splits: {count:,} questions moved {move}" for move, count in found["splits"].items()]
    for key, (old, new) in found["settings"].items():
        is_content = len(f"{old}{new}") > 70
        lines.append(f"settings: {key} " + ("has other content" if is_content else f"was {old}, and is {new}"))
    lines += [
        f"stages: {stage} was {old or 'absent'}, and is {new or 'absent'}"
        for stage, (old, new) in found["stages"].items()
    ]
    return lines or ["Nothing differs."]
