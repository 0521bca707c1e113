"""A task for the lmms-eval harness, which scores it with its own VQA v2 functions."""

import json
from collections.abc import Mapping
from pathlib import Path

from datasets import Image, List, Value

from unprior.eval.text import SHORT_ANSWER
from unprior.eval.vqa import FEWEST_ANNOTATORS
from unprior.export.samples import SplitTable
from unprior.export.with_photos import PhotoSamples, plain_name, write_parquet
from unprior.userio.errors import UserError
from unprior.userio.progress import say

_TASK = """task: {name}
dataset_path: parquet
dataset_kwargs:
  data_files:
    test: {path}
test_split: test
output_type: generate_until
doc_to_visual: !function lmms_eval.tasks.vqav2.utils.vqav2_doc_to_visual
doc_to_text: prompt
doc_to_target: answer
generation_kwargs:
  max_new_tokens: 16
process_results: !function lmms_eval.tasks.vqav2.utils.vqav2_process_results_val
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
"""


def _crowd(answers: list[str]) -> list[dict[str, object]]:
    """The harness leaves one annotator out, so a lone answer would score 0. Repeated, a match scores 1."""
    given = answers * (FEWEST_ANNOTATORS if len(answers) < FEWEST_ANNOTATORS else 1)
    return [{"answer": answer, "answer_id": number} for number, answer in enumerate(given, 1)]


def write(out: Path, source: PhotoSamples, splits: Mapping[str, SplitTable]) -> dict[str, int]:
    """Rows stay in order: its logs go by position."""
    ((split, table),) = splits.items()
    if "answers" not in table:
        raise UserError(f"The {split} split has no answers to score against. Choose another with --split.")
    name, text = f"{plain_name(source.dataset)}_{split}", Value("string")
    features = {"image": Image(), "question_id": text if len(source.corpus.questions.source_id) else Value("int64")}
    features |= dict.fromkeys(("image_id", "question", "prompt", "answer"), text)
    features["answers"] = List({"answer": text, "answer_id": Value("int64")})
    records = (
        {column: table[column][one.row] for column in ("question_id", "image_id", "question", "answer")}
        | {
            "image": {"bytes": one.photo},
            "prompt": one.question + SHORT_ANSWER,
            "answers": _crowd(table["answers"][one.row]),
        }
        for one in source.samples(split, table, by_image=False)
    )
    count = write_parquet(out / f"{split}.parquet", features, records)
    path = json.dumps(str(source.destination / f"{split}.parquet"), ensure_ascii=False)
    (out / f"{name}.yaml").write_text(_TASK.format(name=name, path=path), "utf-8")
    say(f"The task is {name}. Its folder is the --include_path; if you move that, mend the path in {name}.yaml.")
    return {split: count}
