"""The `teacher` stage: a plain UpDn, whose attention the `regions` stage reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unprior.store.artifacts import Statistics
from unprior.store.corpus import Corpus
from unprior.store.errors import UserError
from unprior.train.config import Config, resolve

_FIXED = {"model": "updn", "method": "plain"}


def teacher_config(table: Mapping[str, Any]) -> Config:
    """`[teacher]` takes the keys of `[train]`, and inherits none of its values."""
    for key, value in _FIXED.items():
        if table.get(key, value) != value:
            raise UserError(f"Bad setting teacher.{key}: the teacher is always a plain UpDn.")
    return resolve("vqa", {"select": "val"}, table, _FIXED, where="teacher")


def build_teacher(corpus: Corpus, config: Config, out: Path, shards: Path) -> Statistics:
    """`corpus` has no paraphrases, so the teacher's vocabulary has none. It resumes from `shards`."""
    from unprior.train.checkpoint import chosen
    from unprior.train.loop import fit
    from unprior.train.preparation import prepare

    training = prepare(corpus, config)
    kept = chosen(fit(training, shards, "teacher", score_test=False))
    training.predictor.save(out)
    return {"epoch": kept.epoch, "val_accuracy": kept.val and kept.val["accuracy"]}
