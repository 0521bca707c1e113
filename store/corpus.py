"""A dataset's artifacts, opened and joined by question."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from unprior.store.artifacts import Artifact
from unprior.store.columns import KINDS, Column, Declaration, format_1_declaration
from unprior.store.features import Features
from unprior.store.questions import Questions, read_split
from unprior.store.tables import read_table, rows_of
from unprior.userio.errors import UserError, suggest


class Corpus:
    def __init__(self, artifacts: Mapping[str, Artifact], skip_missing: bool = False) -> None:
        """`artifacts` holds `questions`, and any other stages that are to be read. It may lack `split`."""
        self.artifacts, self.skip_missing = artifacts, skip_missing
        self.declared = {
            stage: one.declaration or format_1_declaration(stage, one.statistics) for stage, one in artifacts.items()
        }
        self.questions = Questions.read(artifacts["questions"].path)
        self.split = read_split(artifacts["split"].path) if "split" in artifacts else np.full(len(self.questions), None)
        self.features = Features(artifacts["features"]) if "features" in artifacts else None
        self.image_rows = np.zeros(len(self.questions), dtype=np.int64)
        """Each question's image among the features; -1 if it has none and is left out."""
        if self.features:
            self.image_rows = self.features.rows_for(self.questions, skip_missing)

    def rows(self, *splits: str) -> np.ndarray:
        """The questions of those splits, without any that are left out."""
        wanted = np.logical_or.reduce([self.split == name for name in splits])
        return np.flatnonzero(wanted & (self.image_rows >= 0))

    def column(self, stage: str, name: str, rows: np.ndarray) -> np.ndarray:
        """A column of another stage's table, for those questions."""
        table = read_table(self.artifacts[stage].path, "question_id", name)
        found = rows_of(self.questions.question_id[rows], table["question_id"])
        if (found < 0).any():
            raise UserError(
                f"The {stage} stage lacks {int((found < 0).sum()):,} of the questions. "
                f"Run `unprior augment` with --stage {stage} --force."
            )
        return table[name][found]

    def columns(self, reads: Iterable[str], rows: np.ndarray) -> dict[str, Column]:
        """The columns that are named `stage.column`, under those names.

        A stage's name alone stands for all its columns, unless it has no rows for the side that the questions are on.
        """
        found, is_training = {}, not (self.split[rows] == "test").any()
        for stage, _, name in (one.partition(".") for one in reads):
            declared = self.declared[stage] if name else self.declared.get(stage, Declaration())
            if name and name not in declared.columns:
                raise UserError(f"The {stage} stage has no column {name!r}. {suggest(name, declared.columns)}")
            if name and declared.training_only and not is_training:
                raise UserError(f"{stage}.{name} has no rows for test, so a method can read it, but not a model.")
            for one in [name] if name else declared.columns if is_training or not declared.training_only else ():
                found[f"{stage}.{one}"] = Column(KINDS[declared.columns[one]], self.column(stage, one, rows))
        return found

    def listed(self, stage: str, rows: np.ndarray, taken: Container[str]) -> tuple[np.ndarray, dict[str, list[Any]]]:
        """Which of `rows` the stage has, and its values for those. A `taken` name becomes `stage.name`."""
        kinds = self.declared[stage].columns
        table = read_table(self.artifacts[stage].path, "question_id", *kinds)
        found = rows_of(self.questions.question_id[rows], table["question_id"])
        return found >= 0, {
            f"{stage}.{name}" if name in taken else name: KINDS[kind].plain(table[name][found[found >= 0]])
            for name, kind in kinds.items()
        }
