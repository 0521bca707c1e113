"""The guard: a paraphrase reuses the original's answer, so it must ask the same thing.

Similarity cannot tell: "the car in front" and "the car behind" score 0.93. The guard instead allows a short list of
changes that keep the meaning, and rejects every other, with a reason.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise

from unprior.augment.paraphrases import english
from unprior.augment.paraphrases.lexicons import Lexicon
from unprior.augment.paraphrases.reading import YES_NO, Reading, read

Terms = tuple[str, ...]
_POINTERS = english.DEMONSTRATIVES | {"it", "they"}
_INDEFINITE = {"a", "an", "any"}
_LONGEST_PHRASE = 3


class Guard:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def objection(self, original: str, candidate: str) -> str | None:
        """Why `candidate` may not stand for `original`, or None if it may."""
        old, new = read(original), read(candidate)
        if not new.words or len(new.words) > 2 * len(old.words) + 3:
            return "length"
        if old.kind != new.kind:
            return "kind of question"
        for reason, family in (
            ("negation", english.NEGATIONS),
            ("numbers", {term for term in old.terms + new.terms if term.isdigit()}),
            ("colours", english.COLOURS),
        ):
            before, after = _among(old.terms, family), _among(new.terms, family)
            if len(before) != len(after) or not all(map(self._same_word, before, after)):
                return reason
        if not self._asks_the_same(old, new):
            return self._what_differs(old, new)
        if old.mood != new.mood:
            return "tense"
        return None if _is_well_formed(old, new) else "grammar"

    def _same_word(self, word: str, other: str) -> bool:
        return word == other or self._lexicon.equivalent(word, other)

    def _what_differs(self, old: Reading, new: Reading) -> str:
        if any(self._lexicon.is_foreign(word) for word in set(new.terms) - set(old.terms) - set(old.words)):
            return "foreign words"

        def content(reading: Reading) -> set[str]:
            return set(reading.terms) - english.FUNCTION_WORDS - english.DIRECTIONS

        before, after = content(old), content(new)
        kept = all(any(self._same_word(word, other) for other in after) for word in before)
        if not kept or len(after) > len(before):
            return "things asked about"
        if Counter(_among(old.terms, english.DIRECTIONS)) != Counter(_among(new.terms, english.DIRECTIONS)):
            return "directions"
        return "structure"

    def _asks_the_same(self, old: Reading, new: Reading) -> bool:
        """Whether the terms agree one by one, in some pair of the orders that mean the same."""
        # A verb changes its form only when its support does: "is ... doing" and "does ... do".
        verbs_may_change = _support_verb(old) != _support_verb(new)
        fixed = self._fixed_words(old.terms)

        def agree(word: str, other: str) -> bool:
            if word == other or (word not in fixed and self._lexicon.equivalent(word, other)):
                return True
            if verbs_may_change and english.same_verb(word, other):
                return True
            return _same_determiner(word, other, is_bare=old.kind == YES_NO and len(old.terms) <= 2)

        for before in _possessive_orders(old.terms):
            for after in _possessive_orders(new.terms):
                if _aligned(before, after, agree) or _aligned(before, _without_future(before, after), agree):
                    return True
                for one, other in _with_last_word_moved(before, after):
                    if _aligned(one, other, agree):
                        return True
        return False

    def _fixed_words(self, terms: Terms) -> set[str]:
        """Words with no synonyms here: halves of a compound, and the choices of "A or B", which may be answers."""
        fixed = {word for pair in pairwise(terms) if self._lexicon.is_compound(*pair) for word in pair}
        for index, word in enumerate(terms):
            if terms[index : index + 2] == ("number", "of"):
                fixed.add(word)
            if word == "or":
                fixed.update(terms[max(0, index - _LONGEST_PHRASE) :])
        return fixed


def _among(terms: Terms, family: Collection[str]) -> list[str]:
    return [term for term in terms if term in family]


def _support_verb(reading: Reading) -> str:
    return "" if not reading.support else "be" if reading.support[0] in english.BE else "do"


def _same_determiner(word: str, other: str, is_bare: bool) -> bool:
    """`is_bare` is for the likes of "Is this water?", where "this" is no article."""
    pair = {word, other}
    if pair <= _INDEFINITE:
        return True
    if pair <= _POINTERS:
        return len({one in ("these", "those", "they") for one in pair}) == 1
    is_definite = pair <= english.DEMONSTRATIVES | {"the"} or (word in english.POSSESSIVES and other == "the")
    return is_definite and not is_bare


def _aligned(before: Terms, after: Terms, agree: Callable[[str, str], bool]) -> bool:
    """Term by term. Only an article before a plural may come or go."""

    def is_optional(terms: Terms) -> bool:
        return len(terms) > 1 and terms[0] in ("the", "any") and english.is_plural(terms[1])

    while before and after:
        if agree(before[0], after[0]):
            before, after = before[1:], after[1:]
        elif is_optional(before):
            before = before[1:]
        elif is_optional(after):
            after = after[1:]
        else:
            return False
    return not before and not after


def _possessive_orders(terms: Terms) -> Iterator[Terms]:
    """The terms as they are, and each way to read "the zebra 's tail" as "the tail of the zebra"."""
    yield terms
    if "'s" in terms:
        mark = start = terms.index("'s")
        while start and terms[start - 1] not in english.FUNCTION_WORDS:
            start -= 1
        if start and terms[start - 1] in english.DETERMINERS:
            start -= 1
        for end in range(mark + 2, min(mark + 1 + _LONGEST_PHRASE, len(terms)) + 1):
            if terms[end - 1] in english.FUNCTION_WORDS:
                break
            yield (*terms[:start], "the", *terms[mark + 1 : end], "of", *terms[start:mark], *terms[end:])


def _without_future(before: Terms, after: Terms) -> Terms:
    """`after` with "going to land" as "landing", where `before` has that: the progressive also tells what comes."""
    for index in range(len(after) - 2):
        if after[index : index + 2] == ("going", "to"):
            for word in before:
                if word.endswith("ing") and english.same_verb(word, after[index + 2]):
                    return (*after[:index], word, *after[index + 3 :])
    return after


def _with_last_word_moved(before: Terms, after: Terms) -> Iterator[tuple[Terms, Terms]]:
    """The pair again, with a final particle or verb of one moved to where the other has it.

    A particle may cross its object ("turn the water on"), and a verb a phrase that starts with a preposition ("the
    woman in the room doing"). No other word may move: that is how "the cat on the dog" becomes "the dog on the cat".
    """
    for one, other, is_swapped in ((before, after, False), (after, before, True)):
        for index, word in enumerate(other[: len(one[:-1])]):
            last, crossed = one[-1], one[index:-1]
            is_particle = word == last and word in english.PARTICLES and crossed[0] in english.DETERMINERS
            is_verb = word != last and english.same_verb(word, last) and crossed[0] in english.PREPOSITIONS
            if (is_particle and index and not set(crossed) & english.PREPOSITIONS) or is_verb:
                moved = (*one[:index], last, *crossed)
                yield (other, moved) if is_swapped else (moved, other)


def _is_well_formed(old: Reading, new: Reading) -> bool:
    """Catches what weak translators do to the words that the terms leave out."""
    if len(new.support) > max(len(old.support), 1) or new.words.count("there") > max(old.words.count("there"), 1):
        return False
    if new.words[-1] in english.BE and old.words[-1] not in english.BE:
        return False
    if (_support_verb(old), _support_verb(new)) == ("do", "") or {"there", "here"} <= set(new.words) - set(old.words):
        return False
    if old.terms == new.terms or _support_verb(old) == _support_verb(new):
        lost_its_verb = len(new.support) < len(old.support)
        lost_agreement = {old.support[:1], new.support[:1]} in ({("is",), ("are",)}, {("do",), ("does",)})
        turned_into_do = {_support_verb(old), _support_verb(new)} == {"be", "do"}
        return not (lost_its_verb or lost_agreement or turned_into_do)
    return True
