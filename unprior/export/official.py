"""The layout of VQA v2's own files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from unprior.export.tables import OWN_COLUMNS, SplitTable
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.images import as_written

_WITH_THE_QUESTIONS = ("image", "issimple", "options", "hint", "source", "parent", "hidden")
_Files = dict[str, tuple[str, SplitTable]]
"""By the end of its name, the key of a file's list of records, and their columns."""


def _annotations(columns: SplitTable) -> SplitTable:
    answers = [[_Answer(answer, "yes", number) for number, answer in enumerate(row, 1)] for row in columns["answers"]]
    kinds = {name: columns[name] for name in ("question_type", "answer_type")}
    return kinds | {"multiple_choice_answer": columns["answer"], "answers": answers}


def _files(corpus: Corpus, columns: SplitTable) -> _Files:
    """Sort the columns into files. A stage's go with the questions, or are generated samples if test lacks them."""
    ids = {name: columns[name] for name in ("question_id", "image_id")}
    asked = {name: columns[name] for name in ("question", *_WITH_THE_QUESTIONS) if name in columns}
    texts: SplitTable = {}
    for stage, declared in corpus.declared.items():
        for column, kind in declared.columns.items() if declared.listed else ():
            name = f"{stage}.{column}" if f"{stage}.{column}" in columns else column
            if name not in columns:
                continue
            if not declared.training_only or declared.axis == "sample":
                asked[name] = columns[name]
            if kind == "text":
                texts.setdefault(stage, columns[name])
    files: _Files = {stage: ("questions", ids | {"question": values}) for stage, values in texts.items()}
    files["questions"] = ("questions", ids | asked)
    if "answers" in columns:
        files["annotations"] = ("annotations", ids | _annotations(columns))
        if "choice" in columns:
            files["annotations"][1]["correct_choice_idx"] = [None if at < 0 else at for at in columns["choice"]]
    generated = [name for name in columns if name not in (*OWN_COLUMNS, *asked) and not name.endswith("_row")]
    if generated:
        files["generated"] = ("samples", ids | {name: columns[name] for name in generated})
    return files


def write(out: Path, dataset: Dataset, corpus: Corpus, splits: Mapping[str, SplitTable]) -> None:
    """Write for each split its questions and annotations, each stage's text as questions, and what was generated."""
    out.mkdir()
    for split, columns in splits.items():
        for name in {"image_id", "negative_image_id"} & columns.keys():
            columns[name] = list(map(as_written, columns[name]))
        header: dict[str, Any] = {
            "info": {"description": f"{dataset.ref}, exported by unprior. {dataset.remarks}".strip()},
            "license": {"name": "That of the source files"},
            "task_type": "Multiple-Choice" if "options" in columns else "Open-Ended",
            "data_type": dataset.name,
            "data_subtype": split,
        }
        for name, (key, table) in _files(corpus, columns).items():
            records = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
            records = [record for record in records if record.get("question", "") is not None]
            (out / f"{split}_{name}.json").write_bytes(msgspec.json.encode(header | {key: records}))


class _Answer(msgspec.Struct, gc=False):
    """The store does not keep confidences. The official scorer needs the field, and ids that differ."""

    answer: str
    answer_confidence: str
    answer_id: int
