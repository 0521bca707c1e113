"""The candidates that a guesser chooses among: a question's options, or answers that like questions have had."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from unprior.auditing.guessing.cues import Cues, numbered, option_cues, question_cues
from unprior.auditing.guessing.logit import Slates

CANDIDATES = 12
OTHER = -1
"""The last candidate of an open question: any answer but those before it."""
_NONE = -2
_DOUBT = 2
"""A cue's share of an answer is taken as if it had this many more questions, with other answers."""
_LEAST_SHARE = 0.02
"""A cue proposes no answer that has less than this share of its questions."""
_LEAST_OF_BEST = 0.01
"""A candidate needs this share of the best one's support."""
_SUPPORT_STEPS, _LEAST_SUPPORT = 2, 2.0**-12
"""A candidate's support is a cue too, in this many steps to a doubling, from that least one up."""

Part = tuple[np.ndarray, np.ndarray, int]
"""The `slot`, `cue` and `cues` of one kind of cue."""


def _joined(offered: np.ndarray, truth: np.ndarray, parts: Sequence[Part]) -> Slates:
    starts = np.cumsum([0, *(count for _, _, count in parts)])
    slot = np.concatenate([slot for slot, _, _ in parts])
    cue = np.concatenate([cue + start for (_, cue, _), start in zip(parts, starts, strict=False)])
    return Slates(offered, truth, slot, cue, int(starts[-1]))


def _crossed(cues: Cues, names: np.ndarray, truth: np.ndarray, training: np.ndarray) -> Part:
    """Pair each cue of a question with each candidate's name, where two training questions have had that pair.

    `names` is (questions, candidates), and negative where a place is empty.
    """
    size, width = int(names.max()) + 1, names.shape[1]
    seen = cues.cue * size + names[np.arange(len(names)), truth][cues.owner]
    keys, counts = np.unique(seen[training[cues.owner]], return_counts=True)
    keys = np.append(keys[counts > 1], np.iinfo(np.int64).max)
    slots, numbers = [], []
    for place in range(width):
        at = np.flatnonzero(names[cues.owner, place] >= 0)
        wanted = cues.cue[at] * size + names[cues.owner[at], place]
        number = np.searchsorted(keys, wanted)
        is_known = keys[number] == wanted
        slots.append(cues.owner[at[is_known]] * width + place)
        numbers.append(number[is_known])
    return np.concatenate(slots), np.concatenate(numbers), len(keys)


def _first_of_each(groups: np.ndarray, values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each group's `most` largest values, group by group, and their ranks."""
    order = np.argsort(groups - values / (2 * values.max(initial=1)))
    sizes = np.bincount(groups)
    rank = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return order[rank < most], rank[rank < most]


def _proposed(cues: Cues, answers: np.ndarray, training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Propose the answers that each question's cues have had in the other training questions, and their support."""
    size, taught = int(answers.max()) + 1, training[cues.owner]
    totals = np.bincount(cues.cue[taught], minlength=cues.distinct)
    pairs, counts = np.unique((cues.cue * size + answers[cues.owner])[taught], return_counts=True)
    often = np.flatnonzero(counts >= _LEAST_SHARE * totals[pairs // size])
    best = often[_first_of_each(pairs[often] // size, counts[often], CANDIDATES)[0]]
    lengths = np.bincount(pairs[best] // size, minlength=cues.distinct)
    starts, repeats = lengths.cumsum() - lengths, lengths[cues.cue]
    pair = best[np.arange(repeats.sum()) + np.repeat(starts[cues.cue] - (repeats.cumsum() - repeats), repeats)]
    row, answer = np.repeat(cues.owner, repeats), pairs[pair] % size
    others = counts[pair] - (training[row] & (answers[row] == answer))
    share = others / (totals[pairs[pair] // size] - training[row] + _DOUBT)
    keys, where = np.unique(row * size + answer, return_inverse=True)
    total = np.bincount(where, share**2)
    chosen, rank = _first_of_each(keys // size, total, CANDIDATES)
    candidates, support = np.full((len(answers), CANDIDATES), _NONE), np.zeros((len(answers), CANDIDATES))
    candidates[keys[chosen] // size, rank] = keys[chosen] % size
    support[keys[chosen] // size, rank] = total[chosen]
    return np.where(support > _LEAST_OF_BEST * support[:, :1], candidates, _NONE), support


class Offer(NamedTuple):
    slates: Slates
    candidates: np.ndarray
    """(questions, candidates): an answer's number, or an option's position; negative for `OTHER` and empty places."""


class OpenQuestions:
    """Questions without options. Their answers are numbered from 0."""

    def __init__(self, texts: Sequence[str], answers: np.ndarray, said: Sequence[str] | None = None) -> None:
        self._cues, self.truth = question_cues(texts, said), answers

    def offer(self, training: np.ndarray) -> Offer:
        """Draw up the slates from the answers of the questions for which `training` is true."""
        count, size = len(self.truth), int(self.truth.max()) + 1
        if size <= CANDIDATES:
            candidates = np.tile(np.arange(size), (count, 1))
            parts = [_crossed(self._cues, candidates, self.truth, training)]
            is_known = np.bincount(self.truth[training], minlength=size) > 0
            return Offer(_joined(candidates >= 0, self.truth, parts), np.where(is_known, candidates, OTHER))
        proposed, support = _proposed(self._cues, self.truth, training)
        candidates = np.column_stack([proposed, np.full(count, OTHER)])
        is_true = candidates == self.truth[:, None]
        truth = np.where(is_true.any(axis=1), is_true.argmax(axis=1), CANDIDATES)
        row, place = np.nonzero(proposed >= 0)
        step = (_SUPPORT_STEPS * np.log2(support[row, place] / _LEAST_SUPPORT).clip(0)).astype(np.int64)
        by_support = row * (CANDIDATES + 1) + place, step, int(step.max(initial=0)) + 1
        parts = [by_support, _crossed(self._cues, candidates - OTHER, truth, training)]
        return Offer(_joined(candidates != _NONE, truth, parts), candidates)


class Choices:
    """Questions with options. `truth` is the true option's position.

    A guesser may be kept from the options' `positions` or their `content`; without `texts`, from the questions.
    """

    def __init__(
        self,
        options: Sequence[Sequence[str]],
        truth: np.ndarray,
        texts: Sequence[str] | None,
        said: Sequence[str] | None = None,
        *,
        positions: bool = True,
        content: bool = True,
    ) -> None:
        blank = [""] * len(options)
        self.truth, self._cues = truth, question_cues(texts or blank)
        counts = np.array([len(offered) for offered in options])
        width = int(counts.max())
        self._candidates = np.where(np.arange(width) < counts[:, None], np.arange(width), _NONE)
        slots = np.flatnonzero(self._candidates >= 0)
        self._parts: list[Part] = []
        self._names: list[np.ndarray] = []
        if positions:
            self._names.append(np.where(self._candidates >= 0, counts[:, None] * width + self._candidates, _NONE))
        if content:
            cues = numbered(chain.from_iterable(map(option_cues, options, texts or blank, said or blank)))
            self._parts.append((slots[cues.owner], cues.cue, cues.distinct))
            numbers: dict[str, int] = {}
            names = np.full(self._candidates.shape, _NONE)
            names.flat[slots] = [numbers.setdefault(text.casefold(), len(numbers)) for row in options for text in row]
            self._names.append(names)

    def offer(self, training: np.ndarray) -> Offer:
        crossed = [_crossed(self._cues, names, self.truth, training) for names in self._names]
        return Offer(_joined(self._candidates >= 0, self.truth, self._parts + crossed), self._candidates)


Quiz = OpenQuestions | Choices
