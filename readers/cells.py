"""A table's values as texts, lists, ids, answers and names of images. Each raises `ValueError` with the cause."""

import ast
import hashlib
import re
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from unprior.userio import limits
from unprior.userio.files import digest

UNLISTED = "(unlisted answer)"
"""Stands for the annotators whose answers a table of scores leaves out."""
_ANNOTATORS = 10
_QUOTED = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\})(\s+(?=['"{]))?""")


def as_text(value: object, field: str) -> str:
    if isinstance(value, str):
        return value.replace("\0", "").strip().replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ")
    if value is None or value != value:  # data frames write a missing number as NaN
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    raise ValueError(f"the {field} is a {type(value).__name__}, not text or a number")


def _spelt(value: object) -> object:
    """The list or the table that a cell spells, as JSON, Python or NumPy do; else the cell."""
    if isinstance(value, str) and (text := value.strip())[:1] + text[-1:] in ("[]", "{}"):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
        with (
            suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError),
            warnings.catch_warnings(action="ignore"),
        ):
            # NumPy puts no comma between texts, and Python would join them into one.
            found = ast.literal_eval(_QUOTED.sub(lambda one: one[1] + "," * bool(one[2]), text))
            return found if isinstance(found, list | dict) else value
    return value


def as_list(value: object) -> list[Any]:
    return found if isinstance(found := _spelt(value), list) else [value]


def as_question_id(text: str) -> int | None:
    """An id that is no plain number, such as 007 or q1, stands as 52 bits of its hash."""
    if re.fullmatch(r"(0|-?[1-9][0-9]{0,18})(\.0+)?", text) and abs(number := int(text.partition(".")[0])) < 2**63:
        return number
    if re.fullmatch(r"[0-9][.,][0-9]+E\+[0-9]+", text):
        raise ValueError(f"a spreadsheet has rounded the question id to {text}; format that column as text")
    return int(digest(text)[:13], 16) if text else None


def _from_scores(scores: Mapping[Any, Any]) -> list[str]:
    """LXMERT's labels, as ten answers that give those scores: 0.3, 0.6 and 0.9 for one to three, and 1 for more."""
    if not all(isinstance(one, int | float) and 0 <= one <= 1 for one in scores.values()):
        raise ValueError("the answer is a table, but not one from answers to scores between 0 and 1")
    ranked = [answer for answer in sorted(scores, key=lambda answer: -scores[answer]) if scores[answer]]
    if not ranked or (len(ranked) == 1 and scores[ranked[0]] == 1):
        return ranked
    given = [one for one in ranked for _ in range(4 if scores[one] > 0.95 else max(1, round(scores[one] / 0.3)))]
    return given + [ranked[0] if scores[ranked[0]] > 0.95 else UNLISTED] * (_ANNOTATORS - len(given))


def as_answers(value: object) -> tuple[str, ...] | None:
    """From a list of answers or of official answer records, or a table of scores. None for any other value."""
    if isinstance(found := _spelt(value), dict):
        found = _from_scores(found)
    if not isinstance(found, list):
        return None
    given = [item.get("answer") if isinstance(item, dict) else item for item in found]
    if len(given) > limits.ANSWERS:
        raise ValueError(f"{len(given):,} answers are over the limit of {limits.ANSWERS}")
    if None in given:
        raise ValueError("one of the answers is null")
    return tuple([sys.intern(as_text(item, "answer")) for item in given])


def as_picture(value: object) -> tuple[str, bytes | None]:
    """An image cell's name, and its content where it has that, as in a Hugging Face table."""
    if isinstance(value, list):
        if len(value) > 1:
            raise ValueError(f"it has {len(value)} images, and a question is about one")
        value = next(iter(value), None)
    if isinstance(value, dict):
        return as_text(value.get("path"), "image"), value.get("bytes")
    return ("", value) if isinstance(value, bytes) else (as_text(value, "image"), None)


def image_name(fields: Mapping[str, Any]) -> str:
    """A picture that has no name in the table is named after its content."""
    name, content = as_picture(fields.get("image"))
    name = name or as_picture(fields.get("image_name"))[0]
    return name or ("sha-" + hashlib.sha256(content).hexdigest()[:16] if isinstance(content, bytes) else "")
