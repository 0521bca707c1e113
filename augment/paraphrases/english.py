"""Closed classes of English words, and regular inflection."""


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


BE = _set("is are am was were be been being")
DO = _set("do does did")
HAVE = _set("has have had")
MODALS = _set("can could will would shall should may might must")
AUXILIARIES = BE | DO | HAVE | MODALS
QUESTION_WORDS = _set("what which who whom whose where when why how")
NEGATIONS = _set("not no never none nothing nobody neither nor without")
DEMONSTRATIVES = _set("this that these those")
POSSESSIVES = _set("his her its their")
DETERMINERS = DEMONSTRATIVES | POSSESSIVES | _set("the a an any some each every my your our many 's")
PRONOUNS = _set("i you he she it we they me him us them")
PARTICLES = _set("on off up down out in over")
PREPOSITIONS = PARTICLES | _set(
    "of to at for from by with into onto about above below under beneath underneath behind before after beside "
    "between near around across along through toward towards against past inside outside atop"
)
DIRECTIONS = (PREPOSITIONS - _set("of to at for from by with about")) | _set(
    "left right front back top bottom upper lower foreground background north south east west"
)
FUNCTION_WORDS = (
    AUXILIARIES | QUESTION_WORDS | NEGATIONS | DETERMINERS | PRONOUNS | PREPOSITIONS | _set("and or but there than if")
)
COLOURS = _set("red orange yellow green blue purple violet pink brown black white gray grey beige tan silver gold")
NUMBERS = {
    word: str(value)
    for value, word in enumerate(
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
        "seventeen eighteen nineteen twenty".split()
    )
}
VISIBLE_STATES = "({})".format(
    "|".join(
        "open closed empty full clean dirty wet dry calm ripe fresh new old young healthy sunny cloudy cold warm hot "
        "safe tall long short narrow wide deep busy crowded tidy messy neat rusty broken cooked alive awake "
        "tired hungry friendly modern expensive comfortable clear blurry heavy".split()
    )
)
"""A pattern for adjectives that a photo can only show, so that "is" and "looks" ask the same."""
FOREIGN_WORDS = _set(
    "le la les un une des du de est sont et ou que quel quelle quels quelles combien dans sur avec il elle ce cette "
    "der das den dem ein eine ist sind und oder wie welche welcher welches viele auf mit im es er sie gibt"
)

_IRREGULAR_PLURALS = {
    "person": "persons",
    "child": "children",
    "foot": "feet",
    "tooth": "teeth",
    "mouse": "mice",
    "goose": "geese",
    "knife": "knives",
    "leaf": "leaves",
    "shelf": "shelves",
    "calf": "calves",
    "wolf": "wolves",
    "scarf": "scarves",
    "loaf": "loaves",
    "half": "halves",
    "ox": "oxen",
    "human": "humans",
    "potato": "potatoes",
    "tomato": "tomatoes",
    "go": "goes",
    "do": "does",
    "have": "has",
}


def with_s(word: str) -> str:
    """A noun's plural, or a verb's third person."""
    if word in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[word]
    if word.endswith("man"):
        return word[:-3] + "men"
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return word + "es"
    return word[:-1] + "ies" if word.endswith("y") and word[-2:-1] not in "aeiou" else word + "s"


def is_plural(word: str) -> bool:
    regular = word.endswith("s") and not word.endswith(("ss", "us", "is")) and word not in FUNCTION_WORDS
    return regular or word.endswith("men") or word in ("people", "children", "feet", "teeth")


def verb_forms(base: str) -> set[str]:
    """A verb's active present forms, with each way in which its -ing form may be spelt."""
    return {base, with_s(base), base + "ing", base.removesuffix("e") + "ing", base + base[-1] + "ing"}


def same_verb(first: str, second: str) -> bool:
    """Whether two words could be active present forms of one verb. A participle is not: it may turn the voice."""
    stem = first.removesuffix("ing")
    bases = {first, second, first[:-1], first[:-2], stem, stem + "e", stem[:-1], first[:-3] + "y"}
    return any({first, second} <= verb_forms(base) for base in bases if len(base) > 1)
