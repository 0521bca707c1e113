"""The `translations` stage: candidates for each distinct training text, through French and German and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from unprior.augment.batching import chunks
from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases.settings import DRAW_KEYS, PARAPHRASES, TRANSLATIONS, ParaphraseSettings
from unprior.augment.paraphrases.share import drawn_texts
from unprior.augment.paraphrases.translator import Translator, translation_device
from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.augment.stage import Cost, Inputs, Stage
from unprior.store.artifacts import Statistics
from unprior.store.questions import on_training_side
from unprior.store.tables import read_table, texts, write_table
from unprior.userio.files import digest, read_json, write_bytes
from unprior.userio.progress import progress, say
from unprior.userio.settings import Device, Natural, Positive, Settings, Table, parse_settings

PIVOTS = ("fr", "de")
DIRECTIONS = ("en-fr", "fr-en", "en-de", "de-en")
MODEL_SETS = {
    "marian": {direction: f"Helsinki-NLP/opus-mt-{direction}" for direction in DIRECTIONS},
    "t5": {one: "google-t5/t5-small" if one.startswith("en") else "google/flan-t5-small" for one in DIRECTIONS},
}
SHARD_SIZE = 2048

Candidates = dict[str, list[str]]
"""For one text, those of each route, such as a pivot language, best first."""


class TranslationSettings(Settings, frozen=True):
    models: Literal["marian", "t5"] | dict[str, str] = "marian"
    precision: Literal["int8", "float16", "float32"] = "int8"
    beams: Positive = 5
    shortlist: Natural | None = None
    """The way back writes only this many of the commonest tokens, and those of the shard's questions; 0 allows all.

    By default 2000 for the T5 pair, and 0 for other models, on which its effect is unmeasured.
    """
    device: Device = "auto"

    def __post_init__(self) -> None:
        if isinstance(self.models, dict) and set(self.models) != set(DIRECTIONS):
            raise ValueError(f"a table of models has exactly the keys {', '.join(DIRECTIONS)}")

    @property
    def commonest_tokens(self) -> int:
        return 2000 * (self.models == "t5") if self.shortlist is None else self.shortlist

    @property
    def model_names(self) -> dict[str, str]:
        return MODEL_SETS[self.models] if isinstance(self.models, str) else self.models


class BackTranslator:
    def __init__(self, settings: TranslationSettings, models: Mapping[str, ModelFiles], cache: Path) -> None:
        self._beams, self._shortlist = settings.beams, settings.commonest_tokens
        self._translators = {
            direction: Translator(models[direction], direction, settings.precision, settings.device, cache)
            for direction in DIRECTIONS
        }

    def __call__(
        self, originals: Sequence[str], advance: Callable[[int], None] = lambda _: None, pivots: Sequence[str] = PIVOTS
    ) -> list[Candidates]:
        """`advance` counts one for each text in each of the four directions."""
        candidates: list[Candidates] = [{} for _ in originals]
        for pivot in pivots:
            foreign = [best for (best,) in self._translators[f"en-{pivot}"].translate(originals, 1, advance)]
            distinct = sorted(set(foreign))
            if self._shortlist and originals:
                self._translators[f"{pivot}-en"].restrict(self._shortlist, originals)
            back = dict(
                zip(distinct, self._translators[f"{pivot}-en"].translate(distinct, self._beams, advance), strict=True)
            )
            advance(len(foreign) - len(distinct))
            for found, text in zip(candidates, foreign, strict=True):
                found[pivot] = back[text] + [""] * (self._beams - len(back[text]))
        return candidates


@dataclass(frozen=True)
class Translation:
    settings: TranslationSettings
    models: Mapping[str, ModelFiles]
    cache: Path

    def load(self) -> BackTranslator:
        return BackTranslator(self.settings, self.models, self.cache)

    def run(self, translate: BackTranslator, shard: tuple[Path, Sequence[str]], advance: Advance) -> None:
        path, originals = shard
        write_bytes(path, msgspec.json.encode(dict(zip(originals, translate(originals, advance), strict=True))))


def read_translations(folder: Path) -> dict[str, Candidates]:
    table = {name: column.tolist() for name, column in read_table(folder).items()}
    return {text: {pivot: table[pivot][row] for pivot in PIVOTS} for row, text in enumerate(table["text"])}


def build_translations(
    originals: Sequence[str],
    settings: TranslationSettings,
    models: Mapping[str, ModelFiles],
    out: Path,
    shards: Path,
    cache: Path,
    earlier: Iterable[Path] = (),
    run: Runner = run_here,
) -> Statistics:
    """Translate those of `originals` that neither `shards` nor the `earlier` artifacts of the same models hold."""
    wanted = set(originals)
    known: dict[str, Candidates] = {}
    for folder in earlier:
        known |= {text: found for text, found in read_translations(folder).items() if text in wanted}
    for shard in sorted(shards.glob("[!.]*.json")):
        known |= read_json(shard, dict[str, Candidates])
    # Texts of like length share a shard, which fills the translator's batches.
    todo = sorted(wanted - set(known), key=lambda text: (len(text), text))
    steps = len(DIRECTIONS)
    parts = {shards.absolute() / f"{digest(part)}.json": part for part in chunks(todo, SHARD_SIZE)}
    with progress("translations", steps * len(wanted), steps * (len(wanted) - len(todo))) as advance:
        jobs = [Job((path, part), steps * len(part)) for path, part in parts.items()]
        run(Translation(settings, models, cache.absolute()), jobs, advance)
    for path in parts:
        known |= read_json(path, dict[str, Candidates])
    ordered = sorted(wanted)
    columns = {pivot: texts([known[text][pivot] for text in ordered]).reshape(-1, settings.beams) for pivot in PIVOTS}
    write_table(out, {"text": texts(ordered), **columns})
    say(
        f"translations: {len(ordered):,} distinct texts, {len(ordered) - len(todo):,} of them already in the store",
        is_detail=True,
    )
    return {"texts": len(ordered), "translated": len(todo)}


class TranslationsStage(Stage):
    name = TRANSLATIONS
    inputs = ("questions", "split")
    Settings = TranslationSettings

    def configure(self, table: Table) -> None:
        super().configure(table)
        self._draw = parse_settings(self.recipe.table(PARAPHRASES), ParaphraseSettings, PARAPHRASES).draw

    def is_wanted(self) -> bool:
        return False  # only for the sake of the paraphrases, unless those are imported

    @cached_property
    def _models(self) -> dict[str, ModelFiles]:
        advice = 'Set translations.models to a table of folders, or to "t5" for a smaller and weaker pair.'
        return {direction: self.sources.model(name, advice) for direction, name in self.settings.model_names.items()}

    def cost(self) -> Cost:
        return Cost("training", 0.06 * self._draw.get("share", 1), 100)

    def hub_models(self) -> list[str]:
        return list(self.settings.model_names.values())

    def identify(self) -> Table:
        revisions = {direction: model.revision for direction, model in self._models.items()}
        shortlist = self.settings.commonest_tokens
        # Only a Marian model's two sides differ, so what the T5 pair gave under format 1 keeps its key.
        side = {"tokens": "target"} if shortlist and self.settings.models != "t5" else {}
        own = {"precision": self.settings.precision, "beams": self.settings.beams, "shortlist": shortlist}
        return {"models": revisions} | own | side | self._draw

    def check(self) -> None:
        translation_device(self.settings.device)
        for model in self._models.values():
            model.folder()

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        corpus = self.corpus(inputs)
        originals = drawn_texts(corpus.questions.take(on_training_side(corpus.split)), **self._draw)
        earlier = self.earlier(*DRAW_KEYS)
        return build_translations(
            originals, self.settings, self._models, out, shards, self.store.cache, earlier, self.runner
        )
