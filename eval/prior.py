"""The question-only prior: what can be answered without looking."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np

from unprior.eval.answers import normaliser, trim
from unprior.eval.inversion import most_lacking
from unprior.eval.nouns import concept
from unprior.eval.text import words
from unprior.store.questions import Questions


def counts_by(keys: Iterable[Hashable], values: Iterable[str]) -> dict[Hashable, Counter[str]]:
    counts: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for (key, value), count in Counter(zip(keys, values, strict=True)).items():
        counts[key][value] = count
    return counts


def commonest(keys: Iterable[Hashable], values: Iterable[str]) -> dict[Hashable, str]:
    """Each key's most frequent value; a tie goes to the first in alphabetical order."""
    return {key: max(sorted(counter), key=counter.__getitem__) for key, counter in counts_by(keys, values).items()}


def spellings(questions: Questions) -> dict[Hashable, str]:
    """The commonest spelling of each normalised majority answer.

    Predictions use it because the official scorer compares unanimous answers as they are: there "t shirt", the
    normalised form, does not match ten times "t-shirt".
    """
    answers = questions.answer.tolist()
    return commonest(map(normaliser(questions), answers), map(trim, answers))


def token_texts(questions: Questions) -> list[str]:
    tokens = {text: " ".join(words(text)) for text in set(questions.question.tolist())}
    return [tokens[text] for text in questions.question.tolist()]


class Prior:
    """The commonest training answer for the same text, else for the same question type, else overall."""

    def __init__(self, train: Questions, by_concept: bool = False) -> None:
        """With `by_concept`, what a question counts stands for its type, since all begin with "how many"."""
        self.train, self._by_concept = train, by_concept
        spelling, normalise = spellings(train), normaliser(train)
        self._answers = [spelling[normalise(answer)] for answer in train.answer.tolist()]
        self._by_type = commonest(self._types(train), self._answers)
        self._overall = commonest([None] * len(train), self._answers)[None]

    def _types(self, questions: Questions) -> list[str]:
        if self._by_concept:
            return [concept(text) for text in questions.question.tolist()]
        return questions.question_type.tolist()

    @cached_property
    def _by_text(self) -> dict[Hashable, str]:
        return commonest(token_texts(self.train), self._answers)

    def floor(self, name: str, questions: Questions) -> list[str]:
        """Answer by the question's type alone, as Teney et al. 2020 do: with its `prior`, or its `inverted_prior`.

        `text_prior` goes by its whole text, where training has that.
        """
        if name == "text_prior":
            return self.answers(questions)
        types, by_type = self._types(questions), self._by_type
        if name == "inverted_prior":
            unseen = {kind: Counter[str]() for kind in types}
            by_type = most_lacking(unseen | counts_by(self._types(self.train), self._answers))
        return [by_type.get(kind, self._overall) for kind in types]

    def answers(self, questions: Questions) -> list[str]:
        return [
            self._by_text.get(text, self._by_type.get(kind, self._overall))
            for text, kind in zip(token_texts(questions), self._types(questions), strict=True)
        ]

    def is_right(self, questions: Questions) -> np.ndarray:
        """Whether the prior gives each question's majority answer."""
        normalise = normaliser(questions)
        pairs = zip(self.answers(questions), questions.answer.tolist(), strict=True)
        return np.array([normalise(guess) == normalise(answer) for guess, answer in pairs], dtype=bool)
