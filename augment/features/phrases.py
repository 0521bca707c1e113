"""What a counting question asks for, in words that a detector can be given."""

from itertools import takewhile
from typing import NamedTuple

from unprior.eval.grammar import FUNCTION_WORDS
from unprior.eval.nouns import NO_CONCEPT, concept, singular
from unprior.eval.text import words

ANYTHING = "object"
"""What is counted where a question names nothing."""
_ASKING = frozenset("how many much number count total different".split())
_SAYS_NOTHING = frozenset(
    """picture pictured photo photograph image scene shot frame view pic see seen show shown showing visible appear
    appears present depicted displayed featured here altogether exist""".split()
)


class Phrases(NamedTuple):
    """Of "How many black cats are on the sofa?": "black cat", "cat" and "sofa"."""

    thing: str
    noun: str
    condition: str
    """Empty for a plain question."""


def _is_content(word: str) -> bool:
    return word not in FUNCTION_WORDS and word not in _ASKING and word not in _SAYS_NOTHING


def phrases_of(question: str) -> Phrases:
    tokens, noun = words(question), concept(question)
    if noun == NO_CONCEPT or noun in _ASKING:
        return Phrases(ANYTHING, ANYTHING, "")
    head = next((place for place, word in enumerate(tokens) if singular(word) == noun), 0)
    before = list(takewhile(_is_content, reversed(tokens[:head])))[::-1]
    after = []
    if tokens[head + 1 : head + 2] == ["of"]:  # "slices of pizza"
        after = list(takewhile(_is_content, tokens[head + 2 :]))[:1]
    thing = [*before, noun, "of", *after] if after else [*before, noun]
    rest = [word for place, word in enumerate(tokens) if _is_content(word) and place != head and word not in thing]
    return Phrases(" ".join(thing), noun, " ".join(map(singular, rest)))
