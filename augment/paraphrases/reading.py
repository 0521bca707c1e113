"""A question reduced to what it asks, so that two wordings of the same thing can be compared."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from unprior.augment.paraphrases import english
from unprior.eval.text import words

YES_NO, HOW_MANY = "yes/no", "how many"
_ATTRIBUTE = r"(colou?rs?|shape|size|gender|breed|brand)"
_PHOTO = r"(?:picture|photo|photograph|image|scene)"

# Each rule gives one form to wordings that ask the same.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b(what|where|who|how|it|there|that|he|she) 's\b", r"\1 is"),
        (r"\b(what|they|you)re\b", r"\1 are"),
        (r"\b(is|are|was|were|do|does|did|has|have|could|would|should)nt\b", r"\1 not"),
        (r"\b(cant|cannot)\b", "can not"),
        (r" in your opinion\b|^in your opinion ", ""),
        (r"(?<=\w) (do you think|would you say)\b", ""),
        (r"^(in|at) (?=(what|which) (direction|way|time)\b)", ""),
        (r"^(what|which) number of\b", "how many"),
        (r"^how many of the\b", "how many"),
        (rf"^(?:does|do) (.+) (?:look|seem|appear)(?: to be)? (?={english.VISIBLE_STATES}$)", r"be \1 "),
        (r"^which\b(?! (of|one)\b)", "what"),
        (r"\b(a lot of|lots of)\b", "many"),
        (r"\bnext to\b", "beside"),
        (r"\bclose to\b", "near"),
        (r"\b(on top of|atop|upon)\b", "on"),
        (r"\b(has|have) (\w+ ){1,3}got\b", r"does \2have"),
        (rf"\b(in|on) (the|this|that) {_PHOTO}$", "in the picture"),
        (rf"^what (?:is|are) the {_ATTRIBUTE} of\b", r"what \1 be"),
        (rf"^what {_ATTRIBUTE} (?:does|do) (.+) have$", r"what \1 be \2"),
        (r"^(can|do) you see\b", "be there"),
        (r"\b(can be seen|can you see|do you see)\b", "be visible"),
        (r"\bin view$", "visible"),
        (r"^(where .*) (located|situated)$", r"\1"),
        (r"\bmade (from|out of)\b", "made of"),
        (r"^(what (?:does|do) .*) read$", r"\1 say"),
        (r"^((?:is|are) (?:\S+ )+)(?:raised|lifted)$", r"\1up"),
    )
]
# After "is" or "are", in a count or a "what", each of these says only that the things are in the photo.
_PRESENCE = frozenset("there here visible present shown seen pictured depicted displayed".split())
_SYMBOLS = str.maketrans({"#": " number ", "$": " dollar ", "%": " percent ", "&": " and "})


@dataclass(frozen=True)
class Reading:
    words: tuple[str, ...]
    kind: str
    """yes/no, how many, or the question word; empty for a statement or a fragment."""
    mood: frozenset[str]
    """Past, perfect, and any modal verbs."""
    support: tuple[str, ...]
    """The forms of "be" and "do" that carry the question."""
    terms: tuple[str, ...]
    """The rest, in order."""


def _kind(tokens: list[str]) -> str:
    start = tokens[1:] if tokens[0] in english.PREPOSITIONS else tokens
    if start[:2] == ["how", "many"]:
        return HOW_MANY
    if start and start[0] in english.QUESTION_WORDS:
        return start[0]
    return YES_NO if tokens[0] in english.AUXILIARIES else ""


@lru_cache(maxsize=4096)
def read(question: str) -> Reading:
    original = words(question.translate(_SYMBOLS))
    text = " ".join(english.NUMBERS.get(word, word) for word in original)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    if not (tokens := text.split()):
        return Reading(tuple(original), "", frozenset(), (), ())
    kind = _kind(tokens)
    # "do" carries the question the first time, and is the verb "to do" after that.
    first = next((index for index, word in enumerate(tokens) if word in english.BE | english.DO), None)
    carriers = [index for index, word in enumerate(tokens) if word in english.BE or index == first]
    support = tuple(tokens[index] for index in carriers)
    mood = {word for word in tokens if word in english.MODALS}
    mood |= {"past" for word in support if word in ("was", "were", "did")}
    mood |= {"perfect" for word in support if word == "been"}
    if kind == HOW_MANY and tokens[-3:] == ["in", "the", "picture"]:
        del tokens[-3:]
    silent = set(carriers)
    for index, (word, following) in enumerate(pairwise([*tokens, "in"])):
        if index - 1 in silent and kind != YES_NO and word in _PRESENCE:
            is_predicate = kind in (HOW_MANY, "what") and following in english.DIRECTIONS | _PRESENCE
            if is_predicate or word == "there":
                silent.add(index)
    terms = tuple(word for index, word in enumerate(tokens) if index not in silent)
    return Reading(tuple(original), kind, frozenset(mood), support, terms)
