"""The stage itself."""

from functools import cached_property
from pathlib import Path

from unprior.augment.questions.ids import read_ids
from unprior.augment.splits.assignment import CountSplitSettings, SplitSettings, build_split
from unprior.augment.splits.official import check_list, check_questions
from unprior.augment.stage import Inputs, Stage
from unprior.store.artifacts import Statistics
from unprior.store.columns import Declaration
from unprior.userio.archives import Member, members
from unprior.userio.settings import Table


class SplitStage(Stage):
    name = "split"
    inputs = ("questions",)
    Settings = SplitSettings

    def identify(self) -> Table:
        listed = self.settings.test_ids and self.sources.file(self.settings.test_ids)
        if listed and self.settings.expect:
            check_list(self._listed, self.settings.expect)
        return self.settings.as_table() | {"test_ids": listed}

    @property
    def _listed(self) -> Member:
        return members(self.recipe.locate(self.settings.test_ids), r"\.json$")[0]

    @cached_property
    def _test_ids(self) -> set[int] | None:
        return read_ids(self.recipe.locate(self.settings.test_ids)) if self.settings.test_ids else None

    def check(self) -> None:
        _ = self._test_ids

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        questions = self.corpus(inputs).questions
        if self.settings.test_ids and self.settings.expect:
            check_questions(questions, self._listed, self.settings.expect)
        return build_split(questions, self.settings, out, self._test_ids)


class CountSplitStage(SplitStage):
    Settings = CountSplitSettings
    declaration = Declaration({"concept": "label"})
