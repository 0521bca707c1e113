"""The `paraphrases` stage: each training question's positive questions."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases import imports
from unprior.augment.paraphrases.choice import Paraphrase, unchanged
from unprior.augment.paraphrases.lexicons import open_lexicon
from unprior.augment.paraphrases.settings import DRAW_KEYS, PARAPHRASES, ParaphraseSettings
from unprior.augment.paraphrases.share import drawn_texts, share_note
from unprior.augment.paraphrases.translations import PIVOTS, read_translations
from unprior.augment.paraphrases.wordnet import download_wordnet, find_wordnet
from unprior.augment.paraphrases.work import Offers, Paraphrasing, choose_all
from unprior.augment.stage import Cost, Inputs, Stage
from unprior.store.artifacts import Statistics
from unprior.store.columns import KINDS, Declaration
from unprior.store.questions import Questions, on_training_side
from unprior.store.tables import texts, write_table
from unprior.userio.errors import UserError
from unprior.userio.progress import say
from unprior.userio.settings import Table, source_files

_TABLES = ("file", "candidates", "corrections")


def write_paraphrases(training: Questions, chosen: Sequence[list[Paraphrase]], out: Path) -> Counter[str]:
    """A question that has none stands for itself. Returns how often each route gave a question's first."""
    rows = [found or [unchanged(text)] for found, text in zip(chosen, training.question.tolist(), strict=True)]
    columns = {
        "question_id": training.question_id,
        "paraphrase": texts([row[0].text for row in rows]),
        "paraphrases": KINDS["texts"].stored([[one.text for one in row] for row in rows]),
        "route": texts([row[0].route for row in rows]),
        "similarity": np.array([row[0].similarity for row in rows], dtype=np.float32),
    }
    write_table(out, columns)
    return Counter(row[0].route for row in rows)


class ParaphrasesStage(Stage):
    name = PARAPHRASES
    revision = 2
    inputs: tuple[str, ...] = ("questions", "split", "translations")
    Settings = ParaphraseSettings
    declaration = Declaration(
        {"paraphrase": "text", "paraphrases": "texts", "route": "label", "similarity": "number"}, training_only=True
    )

    def configure(self, table: Table) -> None:
        super().configure(table)
        self._files = {key: source_files(one)[0] for key in _TABLES if (one := getattr(self.settings, key))}
        if not self.settings.translates:
            self.inputs = ("questions", "split")

    @cached_property
    def _models(self) -> dict[str, ModelFiles]:
        return {
            key: self.sources.model(name, f"Set paraphrases.{key} to a folder that holds the model.")
            for key, name in self.settings.models.items()
        }

    @cached_property
    def _wordnet(self) -> Path:
        if not (found := find_wordnet()) and self.sources.offline:
            raise UserError("WordNet is not installed.")
        return found or download_wordnet()

    def _located(self, key: str) -> tuple[Path, str]:
        return self.recipe.locate(self._files[key].path), self._files[key].encoding

    @cached_property
    def _imported(self) -> imports.Imported:
        return imports.read_paraphrases(*self._located("file"))

    @cached_property
    def _lines(self) -> dict[str, list[imports.Line]]:
        return {
            key: imports.read_lines(*self._located(key), field)
            for key, field in {"candidates": "candidate", "corrections": "paraphrase"}.items()
            if key in self._files
        }

    @property
    def _synonyms(self) -> str:
        name = self.settings.synonyms
        return name if name in ("wordnet", "none") else str(self.recipe.locate(name).absolute())

    def cost(self) -> Cost:
        core_seconds = 0.24 if self.settings.generator else 0.04
        return Cost("training", core_seconds * self.settings.share, 200, 0.003 * self.settings.share)

    def hub_models(self) -> list[str]:
        return list(self.settings.models.values())

    def identify(self) -> Table:
        files = {key: [self.sources.file(one.path), one.encoding] for key, one in self._files.items()}
        if self.settings.file:
            return files | {"count": self.settings.count}
        synonyms = self.settings.synonyms
        if synonyms == "wordnet":
            synonyms += ":" + self.sources.checksum(self._wordnet, lambda name: "/" not in name)
        elif synonyms != "none":
            synonyms = self.sources.file(synonyms)
        own = {key: getattr(self.settings, key) for key in ("min_similarity", "guard", "count", "choose")}
        own |= {key: model.revision for key, model in self._models.items()} | {"synonyms": synonyms}
        return own | files | self.settings.draw

    def check(self) -> None:
        _ = self._lines, self.settings.file and self._imported
        if not self.settings.file:
            open_lexicon(self._synonyms, most_lines=100)
        for model in self._models.values():
            model.folder()

    def _offers(self, inputs: Inputs, training: Questions) -> Offers:
        if "translations" in inputs:
            return read_translations(inputs["translations"].path)
        given = imports.candidates_by_text(self._lines["candidates"], training) if self.settings.candidates else {}
        return {text: {"candidate": given.get(text, [])} for text in drawn_texts(training, **self.settings.draw)}

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        corpus, settings = self.corpus(inputs), self.settings
        training = corpus.questions.take(on_training_side(corpus.split))
        rejected: Counter[str] = Counter()
        if settings.file:
            chosen = imports.imported(self._imported, training, self._located("file")[0], settings.count)
            usual = ["imported"]
        else:
            sources = {"wordnet": "the built-in everyday words and phrases, and WordNet", "none": "none"}
            say(f"synonyms: {sources.get(settings.synonyms, f'the PPDB file {settings.synonyms}')}", is_detail=True)
            located = msgspec.structs.replace(settings, synonyms=self._synonyms)
            work = Paraphrasing(located, self._models)
            earlier = self.earlier("candidates", "corrections", *DRAW_KEYS)
            found = choose_all(self._offers(inputs, training), work, out, shards, earlier, self.runner)
            chosen = [found[text].paraphrases if text in found else [] for text in training.question.tolist()]
            rejected.update(reason for text in sorted(found) for reason in found[text].rejected)
            usual = [*PIVOTS * settings.translates, "synonym"]
        if settings.corrections:
            chosen = imports.corrected(chosen, self._lines["corrections"], training)
        routes = dict.fromkeys(usual, 0) | write_paraphrases(training, chosen, out)
        routes["unchanged"] = routes.pop("unchanged", 0)
        counts = Counter(sum(one.route != "unchanged" for one in row) for row in chosen)
        short = sum(number for count, number in counts.items() if count < settings.count)
        shares = ", ".join(f"{route} {number / len(chosen):.1%}" for route, number in routes.items())
        reasons = ", ".join(f"{why} {number:,}" for why, number in rejected.most_common())
        say(f"paraphrases by route: {shares}\ncandidates rejected: {reasons or 'none'}", is_detail=True)
        if settings.count > 1:
            each = ", ".join(f"{counts[count]:,} have {count}" for count in sorted(counts))
            say(f"paraphrases: {short:,} of {len(chosen):,} questions have fewer than {settings.count} ({each})")
        statistics: Statistics = {"routes": routes, "rejected": dict(rejected.most_common()), "shortfall": short}
        if settings.draw:
            statistics["note"] = share_note(training, **settings.draw)
        return statistics
