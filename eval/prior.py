"""The question-only prior: what can be answered without looking."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from unprior.eval.answers import normaliser, trim
from unprior.eval.text import tokenise
from unprior.store.questions import Questions

USUAL_SHARE = 0.02


def _counts(keys: Iterable[Hashable], values: Iterable[str]) -> dict[Hashable, Counter[str]]:
    counts: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for (key, value), count in Counter(zip(keys, values, strict=True)).items():
        counts[key][value] = count
    return counts


def commonest(keys: Iterable[Hashable], values: Iterable[str]) -> dict[Hashable, str]:
    """Each key's most frequent value; a tie goes to the first in alphabetical order."""
    return {key: max(sorted(counter), key=counter.__getitem__) for key, counter in _counts(keys, values).items()}


def rarest_usual(keys: Iterable[Hashable], values: Iterable[str]) -> dict[Hashable, str]:
    """Each key's least frequent value among the usual ones: its commonest, and any with `USUAL_SHARE` of its rows."""
    found = {}
    for key, counter in _counts(keys, values).items():
        least = min(USUAL_SHARE * counter.total(), max(counter.values()))
        found[key] = min((count, value) for value, count in counter.items() if count >= least)[1]
    return found


def spellings(questions: Questions) -> dict[Hashable, str]:
    """The commonest spelling of each normalised majority answer.

    Predictions use it because the official scorer compares unanimous answers as they are: there "t shirt", the
    normalised form, does not match ten times "t-shirt".
    """
    answers = questions.answer.tolist()
    return commonest(map(normaliser(questions), answers), map(trim, answers))


def token_texts(questions: Questions) -> list[str]:
    tokens = {text: " ".join(tokenise(text)) for text in set(questions.question.tolist())}
    return [tokens[text] for text in questions.question.tolist()]


class Prior:
    """The commonest training answer for the same text, else for the same question type, else overall."""

    def __init__(self, train: Questions) -> None:
        spelling, normalise = spellings(train), normaliser(train)
        answers = [spelling[normalise(answer)] for answer in train.answer.tolist()]
        self._by_text = commonest(token_texts(train), answers)
        self._by_type = commonest(train.question_type.tolist(), answers)
        self._overall = commonest([None] * len(answers), answers)[None]
        self._inverted = rarest_usual(train.question_type.tolist(), answers)
        self._inverted_overall = rarest_usual([None] * len(answers), answers)[None]

    def floor(self, name: str, questions: Questions) -> list[str]:
        """The `prior` and `inverted_prior` of Teney et al. 2020, which go by the question's type alone.

        `text_prior` goes by its whole text, where training has that.
        """
        if name == "text_prior":
            return self.answers(questions)
        by_type, overall = (
            (self._by_type, self._overall) if name == "prior" else (self._inverted, self._inverted_overall)
        )
        return [by_type.get(kind, overall) for kind in questions.question_type.tolist()]

    def answers(self, questions: Questions) -> list[str]:
        return [
            self._by_text.get(text, self._by_type.get(kind, self._overall))
            for text, kind in zip(token_texts(questions), questions.question_type.tolist(), strict=True)
        ]

    def is_right(self, questions: Questions) -> np.ndarray:
        """Whether the prior gives each question's majority answer."""
        normalise = normaliser(questions)
        pairs = zip(self.answers(questions), questions.answer.tolist(), strict=True)
        return np.array([normalise(guess) == normalise(answer) for guess, answer in pairs], dtype=bool)
