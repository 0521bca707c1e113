"""Words that mean the same in a question about a photo.

WordNet files "picture" and "photo", or "people" and "persons", under different senses, and these are the commonest
words of such questions. A line is a group of equivalents; with `>`, those after it may replace those before it, and not
the reverse, because they are vaguer or have other meanings.
"""

import re
from collections import defaultdict

from unprior.augment.paraphrases import english

_NOUNS = """
picture photo photograph image
pic > picture photo
kind type sort
person individual
man gentleman guy
woman lady
child kid youngster
baby infant
mother mom
father dad
animal > creature
rabbit bunny
plane airplane
car automobile
bicycle > bike
motorcycle motorbike
taxi > cab
truck lorry
boat ship > vessel
engine motor
street road
sidewalk > pavement
building > structure
store shop
restaurant eatery
bathroom restroom washroom
couch sofa
fridge refrigerator
tv television
phone telephone
rug carpet
curtain drape
tub bathtub
faucet > tap
vegetable veggie
beverage > drink
object item
ocean sea
center middle
gender > sex
job occupation profession
purpose function
flower > blossom bloom
clock > timepiece
sign > signboard
slice > piece
stove > cooker
jacket > coat
batter > hitter
surfer > surfboarder
location > place
background > backdrop
pillow > cushion
outlet > socket
handbag purse
thing > object
"""
_OTHER_WORDS = """
people > persons individuals
persons individuals > people
luggage baggage
trash garbage rubbish
pants trousers
clothes clothing
stairs > steps
big large
bigger larger
biggest largest
small > little
little > small
tallest highest
closest nearest
happy cheerful
sad unhappy
angry > mad
edible eatable
closed > shut
asleep > sleeping
sleeping > napping
seated > sitting
laying > lying
heading > going
talking speaking
seem > appear
seems > appears
cloudy overcast
real > genuine
tasty delicious
currently presently
recently > lately
located situated
shown displayed depicted
pictured > shown depicted
under beneath underneath
below > beneath
anyone anybody
someone somebody
everyone everybody
"""


def _read() -> dict[str, list[str]]:
    equivalents: dict[str, list[str]] = defaultdict(list)
    nouns = _NOUNS.strip().splitlines()
    plurals = [" ".join(word if word == ">" else english.with_s(word) for word in line.split()) for line in nouns]
    for line in (*nouns, *plurals, *_OTHER_WORDS.strip().splitlines()):
        group, _, vaguer = line.partition(">")
        for word in group.split():
            equivalents[word] += [other for other in (vaguer or group).split() if other != word]
    return dict(equivalents)


EVERYDAY = _read()

_PLACE = r"(?=(on|in|behind|under|above|near|next to|beside) (the|this|that|his|her|top)\b)"
PHRASES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"^(how many .*) are (there|here|present|seen|shown)(?=\W*$)", r"\1 are visible"),
        (r"^(how many .*) are (there|here|visible|seen|shown)(?=\W*$)", r"\1 are present"),
        (r"^((how many|what) .*) (is|are) (there|visible|seen)\b", r"\1 can be seen"),
        (rf"^(how many .*) are {_PLACE}", r"\1 are visible "),
        (rf"^(what( \w+){{0,3}}) (is|are) {_PLACE}", r"\1 can be seen "),
        (r"^(how many .*) do you see\b", r"\1 can you see"),
        (r"^(how many .*) can (you see|be seen)\b", r"\1 are visible"),
        (r"^(what|which) number of (?=.* are\b)", "How many "),
        (r"^(how many( \w+)? \w+s)(?=\W*$)", r"\1 are there"),
        (rf"^(how many \w+s) {_PLACE}", r"\1 are "),
        (r"^how many (?=(\w+ )?\w+s (are \w+(ing|ed)|have)\b)", "How many of the "),
        (r"^(is|are) there\b(?! (more|enough|room|going|likely)\b)(?!.*\b(visible|shown|seen)\b)", "Can you see"),
        (r"^do you see\b", "Can you see"),
        (r"^can you see (?=the |any )", "Do you see "),
        (rf"^is ((the|this) (\w+ )?\w+|it|he|she) (?={english.VISIBLE_STATES}\W*$)", r"Does \1 look "),
        (rf"^are ((the|these) (\w+ )?\w+|they) (?={english.VISIBLE_STATES}\W*$)", r"Do \1 look "),
        (r"^(can|do) you see (?=an? )", "Is there "),
        (r"^(where (is|are) (the|this|these)( \w+){1,2})(?<!ing)(?<!ed)(?<!from)(?<! at)(?=\W*$)", r"\1 located"),
        (r"^(what (does|do) (the|this) (\w+ )?(sign|clock|shirt|banner|label|plate)s?) say\b", r"\1 read"),
        (r"^what(?= (room|sport|number|brand|fruit|food|season|game|city|country|team|meal|letter|year)s?\b)", "Which"),
        (r"\bvisible(?=\W*$)", "in view"),
        (r"\bmade (of|out of)\b", "made from"),
        (r"\bnext to\b", "beside"),
        (r"\bon top of\b", "atop"),
        (r"\bclose to\b", "near"),
    )
]
"""Set phrases and their equivalents, for questions in which no single word has a synonym."""
