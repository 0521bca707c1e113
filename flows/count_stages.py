"""The stages of counting."""

from functools import cached_property
from pathlib import Path

from unprior.augment import skipthought
from unprior.augment.encoder import SentenceEncoder
from unprior.augment.hub import Pretrained
from unprior.augment.questions import CountQuestionSettings
from unprior.augment.sentences import SentenceSettings, build_sentences
from unprior.augment.split import CountSplitSettings
from unprior.flows.input_stages import QuestionsStage, SplitStage
from unprior.flows.stage import Inputs, Stage
from unprior.store.artifacts import Statistics
from unprior.store.errors import UserError
from unprior.store.questions import Questions
from unprior.store.settings import Table, parse_settings


class CountQuestionsStage(QuestionsStage):
    kind = CountQuestionSettings


class CountSplitStage(SplitStage):
    kind = CountSplitSettings


class SentencesStage(Stage):
    name = "sentences"
    inputs = ("questions",)

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, SentenceSettings, self.name)

    def is_wanted(self) -> bool:
        return self.recipe.has_features or self.name in self.recipe.tables

    @cached_property
    def _encoder(self) -> Pretrained:
        return self.sources.model(self.settings.encoder, "Set sentences.encoder to a folder that holds the model.")

    def identify(self) -> Table:
        return {"encoder": self._encoder.revision}

    def check(self) -> None:
        self._encoder.folder()

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        encode = SentenceEncoder(self._encoder, self.settings.device)
        return build_sentences(Questions.read(inputs["questions"].path), encode, out, shards) | {
            "encoder": self._encoder.name
        }


class SkipThoughtStage(Stage):
    name = "skipthought"
    inputs = ("questions",)

    def configure(self, table: Table) -> None:
        self._folder = parse_settings(table, skipthought.SkipThoughtSettings, self.name).folder
        self._files = [f"{self._folder}/{name}" for name in skipthought.FILES]

    def is_wanted(self) -> bool:
        return bool(self._folder)

    def identify(self) -> Table:
        if not self._folder:
            raise UserError(f"Set skipthought.folder to the folder that holds {', '.join(skipthought.FILES)}.")
        self.sources.require(self._files)
        return dict(zip(skipthought.FILES, map(self.sources.file, self._files), strict=True))

    def check(self) -> None:
        skipthought.read_gru(self.recipe.locate(self._files[-1]))

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        questions = Questions.read(inputs["questions"].path)
        return skipthought.build_skipthought(list(map(self.recipe.locate, self._files)), questions, out)
