"""The `paraphrases` stage itself."""

from functools import cached_property
from pathlib import Path

from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases import imports
from unprior.augment.paraphrases.choice import Paraphraser, ParaphraseSettings, build_paraphrases
from unprior.augment.paraphrases.lexicons import Lexicon, open_lexicon
from unprior.augment.paraphrases.translations import read_translations
from unprior.augment.paraphrases.wordnet import download_wordnet, find_wordnet
from unprior.augment.stage import Cost, Inputs, Stage
from unprior.augment.text.encoder import SentenceEncoder
from unprior.store.artifacts import Statistics
from unprior.store.columns import Declaration
from unprior.userio.errors import UserError
from unprior.userio.progress import say
from unprior.userio.settings import Table


class ParaphrasesStage(Stage):
    name = "paraphrases"
    inputs: tuple[str, ...] = ("questions", "split", "translations")
    Settings = ParaphraseSettings
    declaration = Declaration({"paraphrase": "text", "route": "label", "similarity": "number"}, training_only=True)

    def configure(self, table: Table) -> None:
        super().configure(table)
        if self.settings.file:
            self.inputs = ("questions", "split")

    @cached_property
    def _encoder(self) -> ModelFiles:
        return self.sources.model(self.settings.encoder, "Set paraphrases.encoder to a folder that holds the model.")

    @cached_property
    def _wordnet(self) -> Path:
        if not (found := find_wordnet()) and self.sources.offline:
            raise UserError("WordNet is not installed.")
        return found or download_wordnet()

    @cached_property
    def _imported(self) -> dict[int, str]:
        return imports.read_paraphrases(self.recipe.locate(self.settings.file))

    def _lexicon(self, most_lines: int | None = None) -> Lexicon:
        return open_lexicon(self.settings.synonyms, self.recipe.locate, most_lines)

    def cost(self) -> Cost:
        return Cost("training", 0.01, 30)

    def hub_models(self) -> list[str]:
        return [self.settings.encoder] * (not self.settings.file)

    def identify(self) -> Table:
        if self.settings.file:
            return {"file": self.sources.file(self.settings.file)}
        synonyms = self.settings.synonyms
        if synonyms == "wordnet":
            synonyms += ":" + self.sources.checksum(self._wordnet, lambda name: "/" not in name)
        elif synonyms != "none":
            synonyms = self.sources.file(synonyms)
        floor, guard = self.settings.min_similarity, self.settings.guard
        return {"min_similarity": floor, "guard": guard, "synonyms": synonyms, "encoder": self._encoder.revision}

    def check(self) -> None:
        if self.settings.file:
            _ = self._imported
            return
        self._encoder.folder()
        self._lexicon(most_lines=100)

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        corpus = self.corpus(inputs)
        if self.settings.file:
            path = self.recipe.locate(self.settings.file)
            return imports.import_paraphrases(path, corpus.questions, corpus.split, out, self._imported)
        sources = {"wordnet": "the built-in everyday words and phrases, and WordNet", "none": "none"}
        say(
            f"synonyms: {sources.get(self.settings.synonyms, f'the PPDB file {self.settings.synonyms}')}",
            is_detail=True,
        )
        paraphraser = Paraphraser(self.settings, self._lexicon(), SentenceEncoder(self._encoder, self.settings.device))
        candidates = read_translations(inputs["translations"].path)
        return build_paraphrases(corpus.questions, corpus.split, candidates, paraphraser, out, shards)
