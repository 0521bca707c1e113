"""The layout of VQA v2's own files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from unprior.export.samples import OWN_COLUMNS, SplitTable
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.images import as_written


def write(out: Path, dataset: Dataset, corpus: Corpus, splits: Mapping[str, SplitTable]) -> None:
    """For each split: questions, annotations, a stage's text as questions, and every generated sample."""
    out.mkdir()
    for split, columns in splits.items():
        for name in {"image_id", "negative_image_id"} & columns.keys():
            columns[name] = list(map(as_written, columns[name]))
        ids = {"question_id": columns["question_id"], "image_id": columns["image_id"]}
        # A stage's columns go with the questions, unless only train and val have them: then they are generated samples.
        made = {
            f"{stage}.{name}" if f"{stage}.{name}" in columns else name: (stage, kind)
            for stage in dataset.listed
            for name, kind in corpus.declared[stage].columns.items()
        }
        always = [name for name, (stage, _) in made.items() if not corpus.declared[stage].training_only]
        extras = {name: columns[name] for name in ("image", "issimple", *always) if name in columns}
        files: dict[str, tuple[str, SplitTable]] = {
            "questions": ("questions", ids | {"question": columns["question"]} | extras)
        }
        if "answers" in columns:
            answers = [
                [_Answer(answer, "yes", number) for number, answer in enumerate(row, 1)] for row in columns["answers"]
            ]
            kinds = {name: columns[name] for name in ("question_type", "answer_type")}
            files["annotations"] = (
                "annotations",
                ids | kinds | {"multiple_choice_answer": columns["answer"], "answers": answers},
            )
        for name, (stage, kind) in made.items():
            if kind == "text" and name in columns:
                files.setdefault(stage, ("questions", ids | {"question": columns[name]}))
        if generated := [name for name in columns if name not in (*OWN_COLUMNS, *always) and not name.endswith("_row")]:
            files["generated"] = "samples", ids | {name: columns[name] for name in generated}
        header: dict[str, Any] = {
            "info": {"description": f"{dataset.name}, exported by unprior. {dataset.remarks}".strip()},
            "license": {"name": "That of the source files"},
            "task_type": "Open-Ended",
            "data_type": dataset.name,
            "data_subtype": split,
        }
        for name, (key, table) in files.items():
            records = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
            (out / f"{split}_{name}.json").write_bytes(msgspec.json.encode(header | {key: records}))


class _Answer(msgspec.Struct, gc=False):
    """The store does not keep confidences. The official scorer needs the field, and ids that differ."""

    answer: str
    answer_confidence: str
    answer_id: int
