"""The concept of a counting question: the head noun of what is counted, in the singular."""

from functools import lru_cache
from itertools import takewhile

from unprior.eval.grammar import FUNCTION_WORDS
from unprior.eval.text import words

NO_CONCEPT = "none"
_IRREGULAR = {
    "people": "person",
    "peoples": "person",
    "children": "child",
    "oxen": "ox",
    "cacti": "cactus",
    "dice": "die",
    "feet": "foot",
    "teeth": "tooth",
    "mice": "mouse",
    "geese": "goose",
    "busses": "bus",
    "skis": "ski",
    "taxis": "taxi",
    "menus": "menu",
    "emus": "emu",
    "tutus": "tutu",
}
_ALIKE = frozenset("sheep deer fish moose bison cattle aircraft species series scissors".split())
_SINGULARS_IN_S = frozenset("tennis iris chassis pelvis oasis axis lens gas canvas christmas atlas plus".split())
_SINGULARS_IN_MEN = frozenset("ramen specimen abdomen omen stamen".split())
_ENDINGS_IN_IE = tuple("cookie veggie smoothie brownie movie hoodie beanie goalie selfie collie zombie".split())
_SHORT_IN_IE = frozenset("tie pie lie bowtie necktie magpie calorie bootie birdie doggie twinkie".split())
_STEMS_IN_F = tuple("loaf shelf hoof elf calf leaf scarf half wolf thief dwarf".split())
_ENDINGS_IN_OE = ("shoe", "canoe", "toe", "oboe", "hoe", "floe")
_ENDINGS_IN_CHE = ("mustache", "moustache", "quiche", "niche")
_STEMS_IN_US = tuple("bus cactus octopus walrus asparagus hippopotamus circus".split())
_LEADING = frozenset("of the these those this that a an his her their its".split())
_ENDS_THE_PHRASE = (FUNCTION_WORDS - {"'s", "and", "or", "up", "down", "off", "out"}) | frozenset(
    "appear appears seem shown seen visible pictured here besides total altogether exist".split()
)


def singular(word: str) -> str:
    """A noun's singular. A word that is no plural comes back as it is."""
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if word.endswith("men") and word not in _SINGULARS_IN_MEN:
        return word[:-3] + "man"
    if not word.endswith("s") or word.endswith(("ss", "us")) or word in _ALIKE | _SINGULARS_IN_S or len(word) < 3:
        return word
    without_s, without_es = word[:-1], word[:-2]
    if word.endswith("ies"):
        return without_s if without_s in _SHORT_IN_IE or without_s.endswith(_ENDINGS_IN_IE) else word[:-3] + "y"
    if word.endswith(("knives", "wives")):
        return word[:-3] + "fe"
    if word.endswith("ves"):
        return word[:-3] + "f" if (word[:-3] + "f").endswith(_STEMS_IN_F) else without_s
    if word.endswith("oes"):
        return without_s if without_s.endswith(_ENDINGS_IN_OE) and not word.endswith("atoes") else without_es
    if word.endswith(("sses", "shes", "ches", "xes", "zzes")) and not without_s.endswith(_ENDINGS_IN_CHE):
        return without_es
    if word.endswith("es") and (without_es.endswith(_STEMS_IN_US) or without_es in _SINGULARS_IN_S):
        return without_es
    return without_s


def _is_plural(word: str) -> bool:
    return word != "'s" and (word in _ALIKE or singular(word) != word)


def _after_the_asking(tokens: list[str]) -> list[str]:
    """What follows "how many", "number of" or "count", without "of the"."""
    start = next((index + 1 for index, word in enumerate(tokens) if word in ("many", "much", "number", "count")), 1)
    while start < len(tokens) and tokens[start] in _LEADING:
        start += 1
    return tokens[start:]


@lru_cache(maxsize=1 << 18)
def concept(question: str) -> str:
    """Of "How many black umbrellas are there?", "umbrella". Rules alone decide, so a split repeats anywhere."""
    rest = _after_the_asking(words(question))
    phrase = list(takewhile(lambda word: word not in _ENDS_THE_PHRASE, rest))
    if not phrase:  # "How many are wearing hats?" names nothing before its verb
        phrase = [word for word in rest if word not in _ENDS_THE_PHRASE]
    # A plural ends the noun phrase, unless it only qualifies what follows: "sports cars", "men's hats".
    for word, following in zip(phrase, [*phrase[1:], ""], strict=False):
        if _is_plural(word) and following != "'s" and not (word.endswith("s") and _is_plural(following)):
            return singular(word)
    while len(phrase) > 1 and (phrase[-1] == "'s" or _is_participle(phrase[-1])):
        phrase.pop()
    return singular(phrase[-1]) if phrase else NO_CONCEPT


def _is_participle(word: str) -> bool:
    return len(word) > 5 and word.endswith(("ing", "ed")) and word not in ("building", "painting", "topping")
