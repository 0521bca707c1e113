"""Shortcuts: rules from a question's words to an answer, as in VQA-CE (Dancette et al. 2021), without its objects."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unprior.eval.answers import normaliser
from unprior.eval.prior import spellings
from unprior.eval.text import words
from unprior.store.questions import Questions

MOST_WORDS = 4
TELLING_WORDS = 8
"""A long question has too many sets of words, so rules go by this many: those that tell most about the answer."""
MOST_ANSWERS = 3000
LEAST_SHARE = 2.1e-5
LEAST_COUNT = 5
"""In place of that share, which is under one question in a small dataset."""
LEAST_CONFIDENCE = 0.3
_AT_ONCE = 20_000


class _Occurrences(NamedTuple):
    """Occurrences of sets of words: in which question, where in it the set's last word is, and which set."""

    row: np.ndarray
    place: np.ndarray
    key: np.ndarray

    @classmethod
    def of_the_empty_set(cls, questions: int) -> "_Occurrences":
        return cls(np.arange(questions, dtype=np.int32), np.full(questions, -1, np.int8), np.zeros(questions, np.int64))

    def take(self, which: np.ndarray) -> "_Occurrences":
        return _Occurrences(*(values[which] for values in self))

    def grown(self, tokens: np.ndarray, vocabulary: int) -> "_Occurrences":
        """Add each later word of its question to each set. A key is the set's number × `vocabulary` + that word."""
        lengths, parts, rest = (tokens >= 0).sum(axis=1), [], self
        for step in range(1, TELLING_WORDS + 1):
            rest = rest.take(rest.place + step < lengths[rest.row])
            place = rest.place + np.int8(step)
            parts.append((rest.row, place, rest.key * vocabulary + tokens[rest.row, place]))
        return _Occurrences(*map(np.concatenate, zip(*parts, strict=True)))

    def among(self, keys: np.ndarray) -> "_Occurrences":
        """Keep those that have one of the sorted `keys`, and put its number in its place."""
        numbers = np.searchsorted(keys, self.key)
        return self._replace(key=numbers).take(np.append(keys, -1)[numbers] == self.key)


class Matches(NamedTuple):
    row: np.ndarray
    rule: np.ndarray


class Shortcuts:
    """Sets of words grow a word at a time, for as long as they occur often enough with one answer."""

    def __init__(self, train: Questions) -> None:
        normalised, spelling = list(map(normaliser(train), train.answer.tolist())), spellings(train)
        common = [answer for answer, _ in Counter(normalised).most_common(MOST_ANSWERS)]
        self._numbers = {answer: number for number, answer in enumerate(common)}
        self.names = [spelling[answer] for answer in common]
        answers = np.array([self._numbers.get(answer, -1) for answer in normalised], dtype=np.int16)
        train, answers = train.take(np.flatnonzero(answers >= 0)), answers[answers >= 0]
        self._least = max(LEAST_COUNT, round(LEAST_SHARE * len(train)))
        self._words = self._telling_words(train.question.tolist(), answers)
        self._levels: list[np.ndarray] = []
        """For each size, the sorted keys of its sets."""
        tokens, counted = self._tokens(train), []
        occurrences = _Occurrences.of_the_empty_set(len(train))
        for size in range(1, MOST_WORDS + 1):
            occurrences = occurrences.grown(tokens, len(self._words))
            keys, *statistics = self._frequent(occurrences.key, answers[occurrences.row])
            self._levels.append(keys)
            counted.append(statistics)
            if size < MOST_WORDS:
                occurrences = occurrences.among(keys)
        self._starts = np.cumsum([0, *map(len, self._levels)])
        """Where each size's sets begin, among all the sets."""
        self.answer, self._hits, self._support = map(np.concatenate, zip(*counted, strict=True))
        """For each set: the number of its commonest answer, how often it has that, and how often it occurs."""
        commonest_share = float((answers == 0).mean())
        self._is_rule = np.concatenate(
            [self._worth_keeping(size, commonest_share) for size in range(1, MOST_WORDS + 1)]
        )

    def _telling_words(self, texts: list[str], answers: np.ndarray) -> list[str]:
        """List the words that can be in a rule, first those that change the odds of the answers most."""
        pairs = Counter(
            (word, answer) for text, answer in zip(texts, answers.tolist(), strict=True) for word in set(words(text))
        )
        totals: Counter[str] = Counter()
        for (word, _), count in pairs.items():
            totals[word] += count
        base = np.bincount(answers) / len(answers)
        information: dict[str, float] = {}
        for (word, answer), count in pairs.items():
            if count >= self._least:
                gain = count * np.log(count / totals[word] / base[answer]) / (totals[word] + self._least)
                information[word] = information.get(word, 0) + max(gain, 0)
        return sorted(information, key=lambda word: (-information[word], word))

    def _tokens(self, questions: Questions) -> np.ndarray:
        """Return (questions, TELLING_WORDS): the numbers of each one's most telling words, sorted, and then -1."""
        numbers = {word: number for number, word in enumerate(self._words)}
        distinct = {text: row for row, text in enumerate(dict.fromkeys(questions.question.tolist()))}
        tokens = np.full((len(distinct), TELLING_WORDS), -1, dtype=np.int32)
        for text, row in distinct.items():
            known = sorted({numbers[word] for word in words(text) if word in numbers})[:TELLING_WORDS]
            tokens[row, : len(known)] = known
        return tokens[[distinct[text] for text in questions.question.tolist()]]

    def _frequent(self, keys: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Find the sets that occur often enough with one answer; that answer; its count; and the set's count."""
        pairs, counts = np.unique(keys * len(self.names) + answers, return_counts=True)
        owners, running = pairs // len(self.names), np.append(0, counts.cumsum())
        often = np.flatnonzero(counts >= self._least)
        often = often[np.lexsort((-counts[often], owners[often]))]
        best = often[np.unique(owners[often], return_index=True)[1]]
        start, end = (running[np.searchsorted(owners, owners[best], side)] for side in ("left", "right"))
        return owners[best], pairs[best] % len(self.names), counts[best], end - start

    def _spelt(self, size: int, numbers: np.ndarray) -> list[np.ndarray]:
        """Return the words of those sets of one size, an array for each place."""
        places: list[np.ndarray] = []
        for keys in reversed(self._levels[:size]):
            numbers, word = np.divmod(keys[numbers], len(self._words))
            places.insert(0, word)
        return places

    def _worth_keeping(self, size: int, commonest_share: float) -> np.ndarray:
        """Tell which sets are rules: confident, and more so than any with one word less and the same answer."""
        confidence, sets = self._hits / self._support, np.arange(self._starts[size - 1], self._starts[size])
        is_rule = confidence[sets] >= LEAST_CONFIDENCE
        if size == 1:
            return is_rule & ((self.answer[sets] != 0) | (confidence[sets] > commonest_share))
        places = self._spelt(size, np.arange(len(sets)))
        for left_out in range(size):
            numbers = np.zeros(len(sets), dtype=np.int64)
            for keys, word in zip(self._levels, places[:left_out] + places[left_out + 1 :], strict=False):
                numbers = np.searchsorted(keys, numbers * len(self._words) + word)
            shorter = self._starts[size - 2] + numbers
            is_rule &= (self.answer[shorter] != self.answer[sets]) | (confidence[shorter] < confidence[sets])
        return is_rule

    def words_of(self, rule: int) -> list[str]:
        size = int(np.searchsorted(self._starts, rule, side="right"))
        return [self._words[word[0]] for word in self._spelt(size, np.array([rule - self._starts[size - 1]]))]

    def numbers_of(self, questions: Questions, answers: np.ndarray) -> np.ndarray:
        """Number some of the questions' answers as `answer` does; -1 for one that no rule can give."""
        normalise = normaliser(questions)
        return np.array([self._numbers.get(normalise(answer), -1) for answer in answers.tolist()], dtype=np.int64)

    def matches(self, questions: Questions) -> Iterator[Matches]:
        every = self._tokens(questions)
        for first in range(0, len(every), _AT_ONCE):
            tokens = every[first : first + _AT_ONCE]
            occurrences = _Occurrences.of_the_empty_set(len(tokens))
            for keys, sets_before in zip(self._levels, self._starts, strict=False):
                occurrences = occurrences.grown(tokens, len(self._words)).among(keys)
                rules = occurrences.take(self._is_rule[sets_before + occurrences.key])
                yield Matches(first + rules.row, sets_before + rules.key)

    def counterexamples(self, questions: Questions) -> np.ndarray:
        """Tell for each question whether rules match it, and none of them gives any annotator's answer."""
        given = np.append(self.numbers_of(questions, questions.answer_texts), -1)[questions.answers]
        is_matched, is_easy = np.zeros((2, len(questions)), dtype=bool)
        for row, rule in self.matches(questions):
            is_matched[row] = True
            is_easy[row[(given[row] == self.answer[rule, None]).any(axis=1)]] = True
        return is_matched & ~is_easy

    def answers(self, questions: Questions, otherwise: list[str]) -> list[str]:
        """Answer by the surest rule that matches. A rule with little support is taken to be less sure than it seems."""
        order = (self._hits / (self._support + self._least)).argsort(kind="stable")
        rank, best = order.argsort(), np.full(len(questions), -1)
        for row, rule in self.matches(questions):
            np.maximum.at(best, row, rank[rule])
        pairs = zip(best.tolist(), otherwise, strict=True)
        return [usual if place < 0 else self.names[self.answer[order[place]]] for place, usual in pairs]
