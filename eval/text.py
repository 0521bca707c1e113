"""Questions as tokens, and their official types."""

import re
import unicodedata

MAX_TOKENS = 14
"""How many of a question's tokens the papers' models read."""
SHORT_ANSWER = "\nAnswer the question using a single word or phrase."
"""What follows a question for a chat model, as in lmms-eval."""
NO_TYPE = "none of the above"
_TOKEN = re.compile(r"(?<=\w)'s\b|[^\W_]+(?:'(?!s\b)[^\W_]+)*")
QUESTION_TYPES = frozenset(
    "are|are the|are there|are there any|are these|are they|can you|could|do|do you|does the|does this|has|how|"
    "how many|how many people are|how many people are in|is|is he|is it|is that a|is the|is the man|is the person|"
    "is the woman|is there|is there a|is this|is this a|is this an|is this person|was|what|what animal is|what are|"
    "what are the|what brand|what color|what color are the|what color is|what color is the|what does the|what is|"
    "what is in the|what is on the|what is the|what is the color of the|what is the man|what is the name|"
    "what is the person|what is the woman|what is this|what kind of|what number is|what room is|what sport is|"
    "what time|what type of|where are the|where is the|which|who is|why|why is the".split("|")
)
_LONGEST_TYPE = max(len(name.split()) for name in QUESTION_TYPES)
_TYPE = re.compile(f"({'|'.join(sorted(QUESTION_TYPES, key=len, reverse=True))}) ")


def words(question: str) -> list[str]:
    """Lower case, without punctuation, with `'s` split off."""
    text = unicodedata.normalize("NFC", question).lower().replace("’", "'")
    return [word if word == "'s" else word.replace("'", "") for word in _TOKEN.findall(text)]


def tokenise(question: str, length: int | None = None) -> list[str]:
    """A question's tokens: all of them, or the first `length`."""
    return words(question)[:length]


def question_type(question: str) -> str:
    """The longest of VQA v2's types that begins the question. As there, "what's" is not "what"."""
    start = " ".join(words(question)[: _LONGEST_TYPE + 1]).replace(" 's", "'s") + " "
    match = _TYPE.match(start)
    return match[1] if match else NO_TYPE
