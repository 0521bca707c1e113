"""A dataset's artifacts, opened and joined by question."""

from collections.abc import Mapping

import numpy as np

from unprior.store.artifacts import Artifact
from unprior.store.errors import UserError
from unprior.store.features import Features
from unprior.store.questions import Questions, read_split
from unprior.store.tables import read_table, rows_of


class Corpus:
    def __init__(self, artifacts: Mapping[str, Artifact], skip_missing: bool = False) -> None:
        """`artifacts` holds `questions`, `split`, and any other stages that are to be read."""
        self.artifacts = artifacts
        self.questions = Questions.read(artifacts["questions"].path)
        self.split = read_split(artifacts["split"].path)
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
