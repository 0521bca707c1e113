"""`ls` and `show`: what the store holds, and a dataset's rows."""

from collections.abc import Iterator
from typing import Any

from unprior.store.datasets import Dataset
from unprior.store.store import Store

_COLUMNS = {"paraphrases": ("paraphrase", "route", "similarity"), "regions": ("regions",), "split": ("concept",)}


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
    from unprior.store.questions import Questions, read_split
    from unprior.store.tables import read_table, rows_of, texts

    needed = ["questions", *(["split"] if split else []), *(stage for stage in _COLUMNS if stage in dataset.stages)]
    folders = {stage: store.open(record).path for stage, record in dataset.require(needed, "show").items()}
    questions = Questions.read(folders["questions"])
    splits = read_split(folders["split"]) if "split" in folders else texts([None] * len(questions))
    shown = (np.flatnonzero(splits == split) if split else np.arange(len(questions)))[:limit]
    joined = []
    for stage in (stage for stage in _COLUMNS if stage in folders):
        table = read_table(folders[stage], "question_id", *_COLUMNS[stage])
        joined.append((rows_of(questions.question_id[shown], table.pop("question_id")), table))
    for position, row in enumerate(shown):
        record = {
            "question_id": int(questions.question_id[row]),
            "image": as_written(questions.image[row]),
            "split": splits[row],
            "question": questions.question[row],
            "answer": questions.answer[row] if questions.answers[row, 0] >= 0 else None,
        }
        for found, table in joined:
            if found[position] >= 0:
                record |= {name: _plain(column[found[position]]) for name, column in table.items()}
        yield record


def _plain(value: Any) -> object:
    if isinstance(value, str):
        return value
    return value[value >= 0].tolist() if value.ndim else round(float(value), 4)
