"""Choosing each question's paraphrases among its candidates."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases.english import plain_words
from unprior.augment.paraphrases.guard import Guard
from unprior.augment.paraphrases.lexicons import Lexicon
from unprior.augment.paraphrases.rules import broken_rule, is_same
from unprior.augment.paraphrases.settings import ParaphraseSettings
from unprior.augment.paraphrases.swaps import phrase_swaps, word_swaps
from unprior.augment.paraphrases.translations import Candidates
from unprior.eval.text import tokenise

Source = Callable[[Sequence[str]], Sequence[Candidates]]
"""Gives candidates for each of some questions, by route."""


class Paraphrase(NamedTuple):
    text: str
    route: str
    similarity: float


class Choice(msgspec.Struct, array_like=True):
    paraphrases: list[Paraphrase] = []
    rejected: list[str] = []
    """The reason for each candidate that was turned down."""


def unchanged(original: str) -> Paraphrase:
    return Paraphrase(original, "unchanged", 1.0)


def _alike(text: str, other: str) -> bool:
    """To a reader, or to a model, which sees only a question's first words."""
    return is_same(text, other) or tokenise(text) == tokenise(other)


class Paraphraser:
    """Goes through the sources, and then synonym swaps, each only for the questions that still lack paraphrases."""

    def __init__(
        self,
        settings: ParaphraseSettings,
        lexicon: Lexicon,
        encode: Callable[[Sequence[str]], np.ndarray],
        guard: Guard | None = None,
    ) -> None:
        self._settings, self._lexicon, self._encode, self._guard = settings, lexicon, encode, guard
        if settings.guard and not guard:
            self._guard = Guard(
                ModelFiles.named(settings.entailment), ModelFiles.named(settings.fluency), settings.device
            )
        self._floor = settings.min_similarity if settings.guard else -np.inf

    def __call__(self, candidates: Mapping[str, Candidates]) -> tuple[dict[str, Paraphrase], Counter[str]]:
        """Each original's first paraphrase, and how many candidates were rejected for each reason."""
        found = self.choose(list(candidates), [lambda texts: [candidates[text] for text in texts]])
        firsts = {text: (one.paraphrases or [unchanged(text)])[0] for text, one in found.items()}
        return firsts, Counter(reason for one in found.values() for reason in one.rejected)

    def choose(self, originals: Sequence[str], sources: Iterable[Source]) -> dict[str, Choice]:
        found = {original: Choice() for original in originals}
        vectors: dict[str, np.ndarray] = {}
        fallbacks: list[Source] = [partial(self._swapped, swaps) for swaps in (word_swaps, phrase_swaps)]
        for source in [*sources, *fallbacks]:
            if left := [text for text in originals if len(found[text].paraphrases) < self._settings.count]:
                offers = zip(left, source(left), strict=True)
                survivors = {text: self._survivors(text, offered, found[text]) for text, offered in offers}
                self._judge(self._rated(survivors, vectors, found), found)
        return found

    def _swapped(self, swaps: Callable[[str, Lexicon], Iterable[str]], texts: Sequence[str]) -> list[Candidates]:
        return [{"synonym": list(swaps(text, self._lexicon))} for text in texts]

    def _survivors(self, original: str, offered: Candidates, choice: Choice) -> dict[str, str]:
        """The route of each candidate that breaks no rule. The rules cost far less than any model."""
        routes: dict[tuple[str, ...], tuple[str, str]] = {}
        for route, texts in offered.items():
            for text in texts:
                routes.setdefault(plain_words(text), (text, route))
        survivors = {}
        for words, (text, route) in routes.items():
            if not words or _alike(original, text):
                choice.rejected.append("same as the original" if words else "empty")
            elif self._guard and (reason := broken_rule(original, text)):
                choice.rejected.append(reason)
            else:
                survivors[text] = route
        return survivors

    def _rated(
        self, survivors: Mapping[str, dict[str, str]], vectors: dict[str, np.ndarray], found: dict[str, Choice]
    ) -> dict[str, list[Paraphrase]]:
        wanted = {text for original, left in survivors.items() if left for text in (original, *left)}
        if sentences := sorted(wanted - vectors.keys()):
            vectors.update(zip(sentences, self._encode(sentences), strict=True))
        rated = {}
        for original, left in survivors.items():
            every = [
                Paraphrase(text, route, round(float(vectors[original] @ vectors[text]), 4))
                for text, route in left.items()
            ]
            rated[original] = [one for one in every if one.similarity >= self._floor]
            found[original].rejected += ["similarity"] * (len(every) - len(rated[original]))
        return rated

    def _rank(self, taken: Sequence[str], candidate: Paraphrase) -> tuple[float, float]:
        """`diverse` prefers the words that are farthest from the original's and those of the chosen paraphrases."""
        if self._settings.choose == "similar":
            return 0, candidate.similarity
        own = plain_words(candidate.text)
        return -max(SequenceMatcher(None, plain_words(text), own).ratio() for text in taken), candidate.similarity

    def _judge(self, rated: Mapping[str, list[Paraphrase]], found: dict[str, Choice]) -> None:
        """In rounds: the guard sees only the best remaining candidate of each question that lacks one."""
        while rated:
            best = {}
            for original, left in rated.items():
                taken = [original, *(one.text for one in found[original].paraphrases)]
                left[:] = [one for one in left if not any(_alike(one.text, text) for text in taken[1:])]
                if left and len(taken) <= self._settings.count:
                    best[original] = max(left, key=partial(self._rank, taken))
                    left.remove(best[original])
            pairs = [(original, one.text) for original, one in best.items()]
            reasons = self._guard.objections(pairs) if self._guard else [None] * len(pairs)
            for (original, one), reason in zip(best.items(), reasons, strict=True):
                if reason:
                    found[original].rejected.append(reason)
                else:
                    found[original].paraphrases.append(one)
            rated = {original: rated[original] for original in best}
