"""What a blind guesser goes by: the words of a question, and the look of its options."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from unprior.eval.text import words

_LONGEST_OPENING = 4
_NEARLY_ALL = 0.98
"""A cue that this share of the questions have, such as a word of an instruction, tells them no more apart."""
_LENGTH_STEPS = 4
"""Into how many steps a doubling of an option's length is divided."""


class Cues(NamedTuple):
    """Occurrences of cues, each in its owner: a question, or an option. They are sorted by cue, for quick lookups."""

    owner: np.ndarray
    cue: np.ndarray
    distinct: int


def numbered(cues_of_each: Iterable[Iterable[Hashable]]) -> Cues:
    """Number the cues, and leave out those that occur only once."""
    numbers: dict[Hashable, int] = {}
    lists = [[numbers.setdefault(cue, len(numbers)) for cue in dict.fromkeys(cues)] for cues in cues_of_each]
    owner = np.repeat(np.arange(len(lists)), [len(cues) for cues in lists])
    cue = np.fromiter((number for cues in lists for number in cues), np.int64, len(owner))
    repeated = np.flatnonzero(np.bincount(cue, minlength=1)[cue] > 1)
    repeated = repeated[np.argsort(cue[repeated], kind="stable")]
    return Cues(owner[repeated], cue[repeated], len(numbers))


def question_cues(texts: Sequence[str], said: Sequence[str] | None = None) -> Cues:
    """List each question's words, pairs of words, openings and whole text, and one cue that all of them have.

    `said` is a model's blind answer to each, or empty.
    """
    tokens = [words(text) for text in texts]
    counts = Counter(word for question in tokens for word in set(question))
    everywhere = {word for word, count in counts.items() if count >= _NEARLY_ALL * len(texts)}

    def cues(question: list[str], answer: str) -> Iterator[Hashable]:
        telling = [word for word in question if word not in everywhere]
        yield ()
        if answer:
            yield (answer,)
        yield from telling
        yield from pairwise(telling)
        yield from (("", *telling[:length]) for length in range(1, min(len(telling), _LONGEST_OPENING) + 1))
        yield ("", *question, "")

    return numbered(map(cues, tokens, said or repeat("")))


def _standing(values: Sequence[float], place: int) -> tuple[bool, bool]:
    """Say whether a value is the largest, and whether the smallest."""
    return values[place] == max(values), values[place] == min(values)


def _numbers(options: Sequence[str]) -> list[float] | None:
    try:
        return [float(option) for option in options]
    except ValueError:
        return None


def option_cues(options: Sequence[str], question: str, said: str) -> list[list[Hashable]]:
    """List the cues of each of a question's options, other than its position. `said` is a model's blind choice."""
    tokens = [words(option) for option in options]
    lengths, sizes = [len(option) for option in options], [len(option) for option in tokens]
    in_options = Counter(word for option in tokens for word in set(option))
    alike = [sum(in_options[word] - 1 for word in set(option)) / max(len(option), 1) for option in tokens]
    asked = set(words(question))
    echoes = [len(asked.intersection(option)) for option in tokens]
    numbers, usual_length = _numbers(options), sum(lengths) / len(lengths)
    described = []
    for place, option in enumerate(options):
        cues: list[Hashable] = [*tokens[place], ("text", option.casefold()), ("ends", option[-1:] == ".")]
        cues.append(("capital", option[:1].isupper()))
        cues.append(("length", round(_LENGTH_STEPS * np.log2((lengths[place] + 1) / (usual_length + 1)))))
        cues.append(("characters", *_standing(lengths, place)))
        cues.append(("words", *_standing(sizes, place)))
        cues.append(("like the others", *_standing(alike, place)))
        cues.append(("echoes the question", *_standing(echoes, place)))
        if option == said:
            cues.append(("said",))
        if numbers:
            cues.append(("rank", len(options), sum(number < numbers[place] for number in numbers)))
        described.append(cues)
    return described
