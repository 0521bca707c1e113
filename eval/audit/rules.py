"""Shortcuts: rules from a question's words to an answer, as in VQA-CE (Dancette et al. 2021), without its objects."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.prior import spellings
from unprior.eval.text import MAX_TOKENS, tokenise
from unprior.store.questions import Questions

MOST_WORDS = 4
MOST_ANSWERS = 3000
LEAST_SHARE = 2.1e-5
LEAST_COUNT = 5
"""In place of that share, which is under one question in a small dataset."""
LEAST_CONFIDENCE = 0.3
_AT_ONCE = 50_000


class Rule(NamedTuple):
    words: list[str]
    answer: str
    support: int
    """How many training questions have the words."""
    train: float
    """The percentage of those with that answer."""
    test: float | None
    test_support: int


class _Found(NamedTuple):
    """Occurrences of sets of words: in which question, where in it the set's last word is, and which set."""

    row: np.ndarray
    place: np.ndarray
    key: np.ndarray

    def take(self, which: np.ndarray) -> "_Found":
        return _Found(*(values[which] for values in self))


class Matches(NamedTuple):
    row: np.ndarray
    rule: np.ndarray


class Shortcuts:
    """Sets of words grow a word at a time, and as long as they occur often enough with one answer."""

    def __init__(self, train: Questions) -> None:
        normalised, spelling = list(map(normaliser(train), train.answer.tolist())), spellings(train)
        common = Counter(normalised).most_common(MOST_ANSWERS)
        self._answers = {answer: number for number, (answer, _) in enumerate(common)}
        self._names = [spelling[answer] for answer in self._answers]
        self._base = np.array([count for _, count in common]) / sum(count for _, count in common)
        answers = np.array([self._answers.get(answer, -1) for answer in normalised])
        train, answers = train.take(np.flatnonzero(answers >= 0)), answers[answers >= 0]
        self._texts = list(dict.fromkeys(train.question.tolist()))
        self._words = sorted({word for text in self._texts for word in tokenise(text)})
        self._least = max(LEAST_COUNT, round(LEAST_SHARE * len(train)))
        self._levels: list[np.ndarray] = []
        """For each size, the sorted keys of its sets: a shorter set's number × the vocabulary's size + a word."""
        sets: list[tuple[int, ...]] = []
        shorter: list[tuple[int, ...]] = [()]
        tokens, counted = self._tokens(train), []
        found = self._start(tokens)
        for _ in range(MOST_WORDS):
            found = self._grown(found, tokens)
            keys, *statistics = self._frequent(found.key, answers[found.row])
            self._levels.append(keys)
            found = self._among(found, keys)
            shorter = [(*shorter[key // len(self._words)], key % len(self._words)) for key in keys.tolist()]
            sets += shorter
            counted.append(statistics)
        self._sets = sets
        self._answer, self._hits, self._support = map(np.concatenate, zip(*counted, strict=True))
        self._confidence = self._hits / self._support
        self._is_rule = self._worth_keeping()

    def _tokens(self, questions: Questions) -> np.ndarray:
        """(questions, MAX_TOKENS): the numbers of each one's distinct words, sorted, and then -1."""
        number = {word: index for index, word in enumerate(self._words)}
        distinct = {text: row for row, text in enumerate(dict.fromkeys(questions.question.tolist()))}
        tokens = np.full((len(distinct), MAX_TOKENS), -1, dtype=np.int32)
        for text, row in distinct.items():
            known = sorted({number[word] for word in tokenise(text) if word in number})
            tokens[row, : len(known)] = known
        return tokens[[distinct[text] for text in questions.question.tolist()]]

    @staticmethod
    def _start(tokens: np.ndarray) -> _Found:
        count = len(tokens)
        return _Found(np.arange(count, dtype=np.int32), np.full(count, -1, np.int8), np.zeros(count, np.int64))

    def _grown(self, found: _Found, tokens: np.ndarray) -> _Found:
        lengths, parts = (tokens >= 0).sum(axis=1), []
        for step in range(1, MAX_TOKENS + 1):
            found = found.take(found.place + step < lengths[found.row])
            place = found.place + np.int8(step)
            parts.append(_Found(found.row, place, found.key * len(self._words) + tokens[found.row, place]))
        return _Found(*map(np.concatenate, zip(*parts, strict=True)))

    @staticmethod
    def _among(found: _Found, keys: np.ndarray) -> _Found:
        """Those that have one of `keys`, which its number then replaces."""
        numbers = np.searchsorted(keys, found.key)
        return found._replace(key=numbers).take(np.append(keys, -1)[numbers] == found.key)

    def _frequent(self, keys: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, ...]:
        """The sets that occur often enough with one answer; that answer; its count; and the set's count."""
        pairs, counts = np.unique(keys * len(self._answers) + answers, return_counts=True)
        owners, running = pairs // len(self._answers), np.append(0, counts.cumsum())
        often = np.flatnonzero(counts >= self._least)
        often = often[np.lexsort((-counts[often], owners[often]))]
        best = often[np.unique(owners[often], return_index=True)[1]]
        start, end = (running[np.searchsorted(owners, owners[best], side)] for side in ("left", "right"))
        return owners[best], pairs[best] % len(self._answers), counts[best], end - start

    def _worth_keeping(self) -> np.ndarray:
        """A rule must be confident, and more so than any with one word less and the same answer."""
        best = dict(zip(self._sets, zip(self._answer.tolist(), self._confidence.tolist(), strict=True), strict=True))
        best[()] = 0, self._base[0]

        def adds(words: tuple[int, ...]) -> bool:
            answer, confidence = best[words]
            shorter = (best[words[:place] + words[place + 1 :]] for place in range(len(words)))
            return confidence >= LEAST_CONFIDENCE and not any(
                one == answer and own >= confidence for one, own in shorter
            )

        return np.array(list(map(adds, self._sets)), dtype=bool)

    def _matches(self, questions: Questions) -> Iterator[Matches]:
        every = self._tokens(questions)
        for first in range(0, len(every), _AT_ONCE):
            found, before = self._start(tokens := every[first : first + _AT_ONCE]), 0
            for keys in self._levels:
                found = self._among(self._grown(found, tokens), keys)
                kept = found.take(self._is_rule[before + found.key])
                yield Matches(first + kept.row, before + kept.key)
                before += len(keys)

    def _numbers(self, questions: Questions, answers: np.ndarray) -> np.ndarray:
        normalise = normaliser(questions)
        return np.array([self._answers.get(normalise(answer), -1) for answer in answers.tolist()])

    def counterexamples(self, questions: Questions) -> np.ndarray:
        """Whether rules match each question, and none of them gives any annotator's answer."""
        given = np.append(self._numbers(questions, questions.answer_texts), -1)[questions.answers]
        is_matched, is_easy = np.zeros((2, len(questions)), dtype=bool)
        for row, rule in self._matches(questions):
            is_matched[row] = True
            is_easy[row[(given[row] == self._answer[rule, None]).any(axis=1)]] = True
        return is_matched & ~is_easy

    def answers(self, questions: Questions, otherwise: list[str]) -> list[str]:
        """That of the surest rule that matches. A rule with little support is taken to be less sure than it seems."""
        sureness = self._hits / (self._support + self._least)
        order, best = sureness.argsort(kind="stable"), np.full(len(questions), -1)
        rank = order.argsort()
        for row, rule in self._matches(questions):
            np.maximum.at(best, row, rank[rule])
        return [
            usual if one < 0 else self._names[self._answer[order[one]]]
            for one, usual in zip(best, otherwise, strict=True)
        ]

    def _as_asked(self, words: list[str]) -> list[str]:
        """In the order of the first training question that has them all."""
        return sorted(words, key=next(asked for asked in map(tokenise, self._texts) if {*words} <= {*asked}).index)

    def strongest(self, test: Questions, count: int) -> list[Rule]:
        """By how much each tells about the answer, over all its questions; none that restates a stronger one."""
        truth, (matched, right) = self._numbers(test, test.answer), np.zeros((2, len(self._sets)))
        for row, rule in self._matches(test):
            matched += np.bincount(rule, minlength=len(matched))
            right += np.bincount(rule, truth[row] == self._answer[rule], len(matched))
        strength = self._hits * self._confidence * np.log(self._confidence / self._base[self._answer]) * self._is_rule
        rules: list[Rule] = []
        for one in (-strength).argsort(kind="stable")[: int((strength > 0).sum())].tolist():
            words, answer = [self._words[word] for word in self._sets[one]], self._names[self._answer[one]]
            if not any(
                rule.answer == answer and ({*words} >= {*rule.words} or {*words} <= {*rule.words}) for rule in rules
            ):
                on_test = float(100 * right[one] / matched[one]) if matched[one] else None
                rules.append(
                    Rule(
                        self._as_asked(words),
                        answer,
                        int(self._support[one]),
                        float(100 * self._confidence[one]),
                        on_test,
                        int(matched[one]),
                    )
                )
            if len(rules) == count:
                break
        return rules
