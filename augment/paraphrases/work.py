"""Choosing for many questions: in shards, and only for those that no earlier build has seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from unprior.augment.batching import chunks
from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases.choice import Choice, Paraphraser, Source
from unprior.augment.paraphrases.guard import Guard
from unprior.augment.paraphrases.lexicons import open_lexicon
from unprior.augment.paraphrases.settings import ParaphraseSettings
from unprior.augment.paraphrases.translations import Candidates
from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.augment.text.encoder import SentenceEncoder
from unprior.userio.files import digest, read_json, write_bytes
from unprior.userio.progress import progress

SHARD_SIZE = 2048
CHOICES = "choices.json"
"""Beside the table: what was chosen, before any correction, by a hash of the question and its given candidates."""
Offers = Mapping[str, Candidates]


@dataclass(frozen=True)
class Paraphrasing:
    settings: ParaphraseSettings
    """With a path for `synonyms` that holds anywhere."""
    models: Mapping[str, ModelFiles]

    def load(self) -> tuple[Paraphraser, list[Source]]:
        settings, models = self.settings, self.models
        sources: list[Source] = []
        if settings.generator:
            from unprior.augment.paraphrases.generator import Generator

            sources.append(Generator(models["generator"], settings.count, settings.device))
        guard = Guard(models["entailment"], models["fluency"], settings.device) if settings.guard else None
        encoder = SentenceEncoder(models["encoder"], settings.device, precision="auto")
        return Paraphraser(settings, open_lexicon(settings.synonyms), encoder, guard), sources

    @staticmethod
    def choose(loaded: tuple[Paraphraser, list[Source]], offers: Offers) -> dict[str, Choice]:
        paraphraser, sources = loaded
        return paraphraser.choose(list(offers), [lambda texts: [offers[text] for text in texts], *sources])

    def run(self, loaded: tuple[Paraphraser, list[Source]], shard: tuple[Path, Offers], advance: Advance) -> None:
        path, offers = shard
        chosen = self.choose(loaded, offers)
        write_bytes(path, msgspec.json.encode({digest([text, offers[text]]): one for text, one in chosen.items()}))
        advance(len(offers))


def choose_all(
    offers: Offers, work: Paraphrasing, out: Path, shards: Path, earlier: Iterable[Path] = (), run: Runner = run_here
) -> dict[str, Choice]:
    """`earlier` are artifacts with the same settings."""
    keys = {text: digest([text, offered]) for text, offered in offers.items()}
    known: dict[str, Choice] = {}
    for path in (*(folder / CHOICES for folder in earlier), *sorted(shards.glob("[!.]*.json"))):
        known |= read_json(path, dict[str, Choice])
    todo = sorted((text for text, key in keys.items() if key not in known), key=lambda text: (len(text), text))
    parts: dict[Path, Sequence[str]] = {
        shards.absolute() / f"{digest(part)}.json": part for part in chunks(todo, SHARD_SIZE)
    }
    with progress("paraphrases", len(keys), len(keys) - len(todo)) as advance:
        run(
            work,
            [Job((path, {text: offers[text] for text in part}), len(part)) for path, part in parts.items()],
            advance,
        )
    for path in parts:
        known |= read_json(path, dict[str, Choice])
    write_bytes(out / CHOICES, msgspec.json.encode({key: known[key] for key in sorted(keys.values())}))
    return {text: known[key] for text, key in keys.items()}
