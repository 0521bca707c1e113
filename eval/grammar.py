"""The closed classes of English words."""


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
FUNCTION_WORDS = (
    AUXILIARIES | QUESTION_WORDS | NEGATIONS | DETERMINERS | PRONOUNS | PREPOSITIONS | _set("and or but there than if")
)
