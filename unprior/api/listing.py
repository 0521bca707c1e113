"""`ls` and `show`: what the store holds, and a dataset's rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from unprior.store.datasets import Dataset
from unprior.store.store import Store
from unprior.userio.errors import Damaged


def _states(store: Store, name: str) -> list[dict[str, Any]]:
    """From the first to the current one, each with what changed."""
    found: list[dict[str, Any]] = []
    before: Dataset | None = None
    for number in store.states(name):
        with suppress(Damaged):
            state = store.dataset(f"{name}@{number}")
            changed = state.differences(before) if before else []
            found.append({"name": f"{name}@{number}", "samples": state.samples, "changed": changed})
            before = state
    return found


def contents(store: Store) -> dict[str, list[dict[str, Any]]]:
    datasets = [store.dataset(name) for name in store.dataset_names()]
    versions = {one.name: {stage: record.version for stage, record in one.stages.items()} for one in datasets}
    return {
        "datasets": [
            {
                "name": one.name,
                "task": one.task,
                "stages": versions[one.name],
                "samples": one.samples,
                "note": one.remarks,
                "states": _states(store, one.name),
            }
            for one in datasets
        ],
        "artifacts": [
            {
                "stage": manifest.origin.stage,
                "version": manifest.version,
                "bytes": manifest.size,
                "created": manifest.created,
                "datasets": [
                    name for name in versions if versions[name].get(manifest.origin.stage) == manifest.version
                ],
            }
            for manifest in store.manifests()
        ],
    }


def rows(
    store: Store, dataset: Dataset, split: str | None = None, limit: int | None = None
) -> Iterator[dict[str, Any]]:
    """A record for each question, by id, with what each built stage made for it."""
    import numpy as np

    from unprior.store.images import as_written

    sides = ["split"] * bool(split or "split" in dataset.stages)
    corpus = store.corpus(dataset.require(["questions", *sides, *dataset.listed], "show"))
    questions = corpus.questions
    shown = (corpus.rows(split) if split else np.arange(len(questions)))[:limit]
    records = [
        {
            "question_id": identifier,
            "image": as_written(questions.image[row]),
            "split": corpus.split[row],
            "question": questions.question[row],
            "answer": questions.answer[row] if questions.answers[row, 0] >= 0 else None,
        }
        for row, identifier in zip(shown, questions.take(shown).ids(), strict=True)
    ]
    taken = {"image", "split", "question", "answer"}
    for stage in dataset.listed:
        has, columns = corpus.listed(stage, shown, taken)
        taken |= columns.keys()
        for position, *values in zip(np.flatnonzero(has), *columns.values(), strict=True):
            records[position] |= dict(zip(columns, values, strict=True))
    for record in records:
        if "paraphrases" in dataset.stages and "paraphrase" in record:  # format 1 stored no list
            record.setdefault("paraphrases", [record["paraphrase"]])
    return iter(records)
