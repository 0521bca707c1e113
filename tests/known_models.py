"""Models whose audits are known. A photo is one colour; training mostly has red cars and blue birds."""

import os

ASKED = []


def _colour(photo):
    red, _, blue = photo.getpixel((0, 0))
    return "grey" if abs(red - blue) < 50 else "Red." if red > blue else "Blue."


def looks(photos, questions):
    if any(os.environ.get("FAIL_ON", "\0") in question for question in questions):
        raise KeyError("no")
    ASKED.extend(questions)
    return list(map(_colour, photos))


def prior(photos, questions):
    return ["red" if "car" in question else "blue" for question in questions]


def inverted(photos, questions):
    return ["blue" if "car" in question else "red" for question in questions]


def flips(photos, questions):
    return [
        _colour(photo) if text.startswith("What") else "green" for photo, text in zip(photos, questions, strict=True)
    ]


def short(photos, questions):
    return []
