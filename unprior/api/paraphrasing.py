"""Paraphrases and their guard, without a dataset."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases.choice import unchanged
from unprior.augment.paraphrases.guard import Guard
from unprior.augment.paraphrases.settings import ParaphraseSettings
from unprior.augment.paraphrases.translations import Translation, TranslationSettings
from unprior.augment.paraphrases.work import Paraphrasing
from unprior.eval.text import words
from unprior.store.store import Store
from unprior.userio.errors import UserError
from unprior.userio.settings import parse_settings


def paraphrase(
    questions: Sequence[str], models: str | dict[str, str] = "marian", store: str | Path | None = None, **settings: Any
) -> list[Any]:
    """Each question's paraphrase, with `text`, `route` and `similarity`; with a `count` above 1, a list of them.

    `settings` are keys of `[paraphrases]`. The store only keeps the converted translation models.
    """
    if isinstance(questions, str):
        raise UserError("paraphrase takes a list of questions, not one text.")
    choosing = parse_settings(settings, ParaphraseSettings, "paraphrases")
    if choosing.candidates or choosing.corrections:
        raise UserError("Tables are for a recipe. To judge candidates of your own, use unprior.objections.")
    translation = None
    if not choosing.generator:
        own = parse_settings({"models": models, "device": choosing.device}, TranslationSettings, "translations")
        found = {direction: ModelFiles.named(name) for direction, name in own.model_names.items()}
        translation = Translation(own, found, Store(store).cache)
    files = {key: ModelFiles.named(name) for key, name in choosing.models.items()}
    work = Paraphrasing(choosing, files)
    distinct = sorted(text for text in set(questions) if words(text))
    offers = translation.load()(distinct) if translation else [{}] * len(distinct)
    chosen = work.choose(work.load(), dict(zip(distinct, offers, strict=True)))
    rows = [(text in chosen and chosen[text].paraphrases) or [unchanged(text)] for text in questions]
    return rows if choosing.count > 1 else [row[0] for row in rows]


def objections(pairs: Iterable[tuple[str, str]], **settings: Any) -> list[str | None]:
    """For each question and candidate, the guard's reason to reject the candidate, or None.

    `settings` may name the `entailment` and `fluency` models, and the `device`.
    """
    listed = list(pairs)
    for number, pair in enumerate(listed):
        if isinstance(pair, str) or len(pair) != 2 or not all(isinstance(text, str) for text in pair):
            raise UserError(f"objections takes a list of (question, candidate), and item {number} is {pair!r:.80}.")
    own = parse_settings(settings, ParaphraseSettings, "paraphrases")
    guard = Guard(ModelFiles.named(own.entailment), ModelFiles.named(own.fluency), own.device)
    return guard.objections([(question, candidate) for question, candidate in listed])
