"""The `paraphrases` stage: each training question's positive question."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from unprior.augment.paraphrases.guard import Guard
from unprior.augment.paraphrases.lexicons import Lexicon
from unprior.augment.paraphrases.swaps import phrase_swaps, word_swaps
from unprior.augment.paraphrases.translations import PIVOTS, Candidates
from unprior.augment.text.encoder import SENTENCE_MODEL
from unprior.eval.text import tokenise
from unprior.store.artifacts import Statistics
from unprior.store.questions import Questions, on_training_side
from unprior.store.tables import texts, write_table
from unprior.userio.files import read_json, write_bytes
from unprior.userio.progress import progress, say
from unprior.userio.settings import Device, Settings

ROUTES = (*PIVOTS, "synonym", "unchanged")
SHARD_SIZE = 2048


class ParaphraseSettings(Settings, frozen=True):
    file: str = ""
    """Paraphrases to import, in place of making them."""
    min_similarity: Annotated[float, msgspec.Meta(ge=-1, le=1)] = 0.8
    guard: bool = True
    """False gives the paper's choice: the most similar candidate, however dissimilar, whatever it asks."""
    synonyms: str = "wordnet"
    """Or a PPDB file, or "none"."""
    encoder: str = SENTENCE_MODEL
    device: Device = "auto"


class Paraphrase(NamedTuple):
    text: str
    route: str
    similarity: float


class Paraphraser:
    """Chooses among back-translations, then among synonym swaps, and else keeps the original."""

    def __init__(
        self, settings: ParaphraseSettings, lexicon: Lexicon, encode: Callable[[Sequence[str]], np.ndarray]
    ) -> None:
        self._lexicon, self._encode = lexicon, encode
        self._guard = Guard(lexicon) if settings.guard else None
        self._floor = settings.min_similarity if settings.guard else -np.inf

    def __call__(self, candidates: Mapping[str, Candidates]) -> tuple[dict[str, Paraphrase], Counter[str]]:
        """Each original's paraphrase, and how many candidates were rejected for each reason."""
        rejected: Counter[str] = Counter()
        translated = {
            original: [(text, pivot) for pivot in PIVOTS for text in found[pivot]]
            for original, found in candidates.items()
        }
        chosen = self._choose(translated, rejected)
        for swaps in (word_swaps, phrase_swaps):
            left = [original for original in candidates if original not in chosen]
            swapped = {original: [(text, "synonym") for text in swaps(original, self._lexicon)] for original in left}
            chosen |= self._choose(swapped, rejected)
        return {original: chosen.get(original) or unchanged(original) for original in candidates}, rejected

    def _survivors(self, original: str, offers: Iterable[tuple[str, str]], rejected: Counter[str]) -> dict[str, str]:
        tokens = tokenise(original)
        routes: dict[str, str] = {}
        for text, route in offers:
            routes.setdefault(text, route)
        survivors = {}
        for text, route in routes.items():
            if tokenise(text) in (tokens, []):
                rejected["same as the original" if tokenise(text) else "empty"] += 1
            elif self._guard and (reason := self._guard.objection(original, text)):
                rejected[reason] += 1
            else:
                survivors[text] = route
        return survivors

    def _choose(self, offers: Mapping[str, list[tuple[str, str]]], rejected: Counter[str]) -> dict[str, Paraphrase]:
        survivors = {original: self._survivors(original, offered, rejected) for original, offered in offers.items()}
        # The guard comes first, because it is far cheaper than the encoder and leaves it few sentences.
        sentences = sorted({text for original, left in survivors.items() if left for text in (original, *left)})
        vectors = dict(zip(sentences, self._encode(sentences), strict=True)) if sentences else {}
        chosen = {}
        for original, left in survivors.items():
            rated = [
                Paraphrase(text, route, round(float(vectors[original] @ vectors[text]), 4))
                for text, route in left.items()
            ]
            similar = [paraphrase for paraphrase in rated if paraphrase.similarity >= self._floor]
            rejected.update(["similarity"] * (len(rated) - len(similar)))
            if similar:
                chosen[original] = max(similar, key=lambda paraphrase: paraphrase.similarity)
        return chosen


def unchanged(original: str) -> Paraphrase:
    return Paraphrase(original, "unchanged", 1.0)


def build_paraphrases(
    questions: Questions,
    split: np.ndarray,
    candidates: Mapping[str, Candidates],
    paraphraser: Paraphraser,
    out: Path,
    shards: Path,
) -> Statistics:
    originals = sorted(candidates)
    chosen: dict[str, Paraphrase] = {}
    rejected: Counter[str] = Counter()
    with progress("paraphrases", len(originals)) as advance:
        for start in range(0, len(originals), SHARD_SIZE):
            batch, shard = originals[start : start + SHARD_SIZE], shards / f"{start}.json"
            if not shard.exists():
                write_bytes(shard, msgspec.json.encode(paraphraser({text: candidates[text] for text in batch})))
            paraphrases, reasons = read_json(shard, tuple[dict[str, Paraphrase], dict[str, int]])
            chosen |= paraphrases
            rejected.update(reasons)
            advance(len(batch))

    training = questions.take(on_training_side(split))
    rows = [chosen.get(text) or unchanged(text) for text in training.question.tolist()]
    columns = {
        "question_id": training.question_id,
        "paraphrase": texts([row.text for row in rows]),
        "route": texts([row.route for row in rows]),
        "similarity": np.array([row.similarity for row in rows], dtype=np.float32),
    }
    write_table(out, columns)
    routes = Counter(row.route for row in rows)
    say(
        "paraphrases by route: " + ", ".join(f"{route} {routes[route] / len(rows):.1%}" for route in ROUTES),
        is_detail=True,
    )
    say(
        "candidates rejected: " + (", ".join(f"{why} {count:,}" for why, count in rejected.most_common()) or "none"),
        is_detail=True,
    )
    return {"routes": {route: routes[route] for route in ROUTES}, "rejected": dict(rejected.most_common())}
