"""The stage itself."""

from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from unprior.augment.splits.assignment import CountSplitSettings, SplitSettings, build_split, ranked_cuts
from unprior.augment.splits.official import check_list, check_questions
from unprior.augment.stage import Inputs, Stage
from unprior.readers.ids import read_ids
from unprior.store.artifacts import Statistics
from unprior.store.columns import Declaration
from unprior.store.questions import Questions
from unprior.userio.archives import Member, members
from unprior.userio.errors import UserError
from unprior.userio.settings import Table


class SplitStage(Stage):
    name = "split"
    inputs = ("questions",)
    Settings = SplitSettings

    def identify(self) -> Table:
        listed = self.settings.test_ids and self.sources.file(self.settings.test_ids)
        if listed and self.settings.expect:
            check_list(self._listed, self.settings.expect)
        files = {name: self.sources.file(name) for name in filter(None, (self.settings.only, *self.settings.without))}
        subsets = {"only": files.get(self.settings.only), "without": [files[name] for name in self.settings.without]}
        table = self._drawn.as_table() | {"test_ids": listed} | {key: one for key, one in subsets.items() if one}
        # Format 1 always ranked, and did not say so.
        return {key: one for key, one in table.items() if (key, one) != ("draw", "ranked")}

    @cached_property
    def _drawn(self) -> SplitSettings:
        """The settings with `draw` settled. A dataset whose split was ranked keeps its sides, also as it grows."""
        settings: SplitSettings = self.settings
        if settings.draw:
            return settings
        earlier, cuts = self.store.find_dataset(self.recipe.name), settings.cuts
        if earlier and not cuts and (record := earlier.stages.get("split")):
            before = record.origin.settings
            if all(before.get(key) == getattr(settings, key) for key in ("scheme", "seed", "val", "test")):
                cuts, stages = before.get("cuts"), {name: earlier.stages[name] for name in ("questions", "split")}
                if "draw" not in before:
                    if not all(map(self.store.has, stages.values())):
                        return msgspec.structs.replace(settings, draw="ranked")
                    corpus = self.store.corpus(stages)
                    cuts = ranked_cuts(corpus.questions, corpus.split, settings)
        return msgspec.structs.replace(settings, draw="stable", cuts=cuts)

    def _dropped(self, questions: Questions) -> np.ndarray:
        def listed(name: str) -> np.ndarray:
            if not (found := np.isin(questions.question_id, list(read_ids(self.recipe.locate(name))))).any():
                raise UserError(f"None of the ids in {self.recipe.locate(name)} is among the questions.")
            return found

        outside = ~listed(self.settings.only) if self.settings.only else np.zeros(len(questions), dtype=bool)
        return np.logical_or.reduce([outside, *map(listed, self.settings.without)])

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
        return build_split(questions, self._drawn, out, self._test_ids, self._dropped(questions))


class CountSplitStage(SplitStage):
    Settings = CountSplitSettings
    declaration = Declaration({"concept": "label"})
