"""The stages that make DDG's positive questions and positive images."""

from functools import cached_property
from pathlib import Path

import numpy as np

from unprior.augment import imports
from unprior.augment.encoder import SentenceEncoder
from unprior.augment.hub import Pretrained
from unprior.augment.paraphrases import Paraphraser, ParaphraseSettings, build_paraphrases
from unprior.augment.paraphrasing.lexicons import Lexicon, open_lexicon
from unprior.augment.paraphrasing.wordnet import download_wordnet, find_wordnet
from unprior.augment.regions import RegionSettings, build_regions
from unprior.augment.teacher import build_teacher, teacher_config
from unprior.augment.translations import TranslationSettings, build_translations, read_translations, training_texts
from unprior.flows.stage import Inputs, Stage
from unprior.store.artifacts import Statistics, damage
from unprior.store.corpus import Corpus
from unprior.store.errors import UserError
from unprior.store.questions import Questions, read_split
from unprior.store.settings import Table, parse_settings


def _questions_and_split(inputs: Inputs) -> tuple[Questions, np.ndarray]:
    return Questions.read(inputs["questions"].path), read_split(inputs["split"].path)


class TranslationsStage(Stage):
    name = "translations"
    inputs = ("questions", "split")

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, TranslationSettings, self.name)

    def is_wanted(self) -> bool:
        return False  # only for the sake of the paraphrases, unless those are imported

    @cached_property
    def _models(self) -> dict[str, Pretrained]:
        advice = 'Set translations.models to a table of folders, or to "t5" for a smaller and weaker pair.'
        return {direction: self.sources.model(name, advice) for direction, name in self.settings.model_names.items()}

    def identify(self) -> Table:
        revisions = {direction: model.revision for direction, model in self._models.items()}
        return {
            "models": revisions,
            "precision": self.settings.precision,
            "beams": self.settings.beams,
            "shortlist": self.settings.commonest_tokens,
        }

    def check(self) -> None:
        for model in self._models.values():
            model.folder()

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        same = [
            self.store.folder(record)
            for record in self.store.records(self.name)
            if (record.origin.revision, record.origin.settings) == (self.revision, self.identify())
        ]
        earlier = [] if self.is_forced else [folder for folder in dict.fromkeys(same) if not damage(folder)]
        originals = training_texts(*_questions_and_split(inputs))
        return build_translations(
            originals, self.settings, self._models, out, shards, self.store.cache, earlier, self.runner
        )


class ParaphrasesStage(Stage):
    name = "paraphrases"
    inputs: tuple[str, ...] = ("questions", "split", "translations")

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, ParaphraseSettings, self.name)
        if self.settings.file:
            self.inputs = ("questions", "split")

    @cached_property
    def _encoder(self) -> Pretrained:
        return self.sources.model(self.settings.encoder, "Set paraphrases.encoder to a folder that holds the model.")

    @cached_property
    def _wordnet(self) -> Path:
        if not (found := find_wordnet()) and self.sources.offline:
            raise UserError("WordNet is not installed.")
        return found or download_wordnet()

    def _lexicon(self, most_lines: int | None = None) -> Lexicon:
        return open_lexicon(self.settings.synonyms, self.recipe.locate, most_lines)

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
            imports.read_paraphrases(self.recipe.locate(self.settings.file))
            return
        self._encoder.folder()
        if self.settings.synonyms != "wordnet":
            self._lexicon(most_lines=100)

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        if self.settings.file:
            return imports.import_paraphrases(
                self.recipe.locate(self.settings.file), *_questions_and_split(inputs), out
            )
        paraphraser = Paraphraser(self.settings, self._lexicon(), SentenceEncoder(self._encoder, self.settings.device))
        candidates = read_translations(inputs["translations"].path)
        return build_paraphrases(*_questions_and_split(inputs), candidates, paraphraser, out, shards)


class TeacherStage(Stage):
    name = "teacher"
    inputs = ("questions", "split", "features", "vectors")

    def configure(self, table: Table) -> None:
        self.config = teacher_config(table)

    def is_wanted(self) -> bool:
        return False  # only for the sake of the regions, unless those are imported

    def identify(self) -> Table:
        return {key: value for key, value in self.config.table().items() if key != "device"}

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        return build_teacher(Corpus(inputs, self.recipe.skip_missing), self.config, out, shards)


class RegionsStage(Stage):
    name = "regions"
    inputs: tuple[str, ...] = ("questions", "split", "features", "teacher")

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, RegionSettings, self.name)
        if self.settings.file:
            self.inputs = ("questions", "split", "features")

    def is_wanted(self) -> bool:
        return self.recipe.has_features

    def identify(self) -> Table:
        return {"file": self.sources.file(self.settings.file)} if self.settings.file else {}

    def check(self) -> None:
        if self.settings.file:
            imports.read_rankings(self.recipe.locate(self.settings.file))

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        if self.settings.file:
            corpus = Corpus(inputs, self.recipe.skip_missing)
            return imports.import_regions(self.recipe.locate(self.settings.file), corpus, out)
        return build_regions(inputs, self.recipe.skip_missing, self.settings, out, shards, self.runner)
