"""The synonym fallback: a question with one word, or one set phrase, swapped."""

import re
from collections.abc import Iterator
from itertools import pairwise

from unprior.augment.paraphrases import english
from unprior.augment.paraphrases.lexicons import Lexicon
from unprior.eval import grammar

_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_QUOTED = re.compile(r"\"[^\"]*\"|“[^”]*”|(?<!\w)'[^']*'(?!\w)")
_BEFORE_A_VERB = grammar.PRONOUNS | {"to"}
_NEVER_SWAPPED = (grammar.FUNCTION_WORDS - english.DIRECTIONS) | set(english.NUMBERS)
_MOST_FOR_A_WORD = 8
_LONGEST_CHOICE = 3


def word_swaps(question: str, lexicon: Lexicon) -> Iterator[str]:
    """Yield the question with each synonym in place of its word.

    Left alone: names, quoted text, halves of a compound, what looks like a noun used as a verb ("can you picture"),
    and the choices of "A or B", which may be answers.
    """
    quoted = [range(*match.span()) for match in _QUOTED.finditer(question)]
    matches = list(_WORD.finditer(question))
    spelt = [match[0].lower() for match in matches]
    fixed = {word for pair in pairwise(spelt) if lexicon.is_compound(*pair) for word in pair}
    fixed |= set(spelt[max(0, spelt.index("or") - _LONGEST_CHOICE) :] if "or" in spelt else ())
    for previous, match in zip([None, *matches], matches, strict=False):
        word, before = match[0], previous[0].lower() if previous else ""
        if not word.islower() or word in _NEVER_SWAPPED or any(match.start() in span for span in quoted):
            continue
        if word in fixed or (before in _BEFORE_A_VERB and not word.endswith("ing")):
            continue
        for synonym in [other for other in lexicon.synonyms(word) if other not in spelt][:_MOST_FOR_A_WORD]:
            head = question[: match.start()]
            if previous and before in ("a", "an"):
                starts_with_vowel = synonym[0] in "aeiou" and not synonym.startswith(("uni", "use"))
                article = previous[0][0] + ("n" if starts_with_vowel else "")
                head = question[: previous.start()] + article + question[previous.end() : match.start()]
            yield head + synonym + question[match.end() :]


def phrase_swaps(question: str, lexicon: Lexicon) -> Iterator[str]:
    if not _QUOTED.search(question):
        for pattern, replacement in lexicon.phrases:
            if pattern.search(question):
                yield pattern.sub(replacement, question, count=1)
