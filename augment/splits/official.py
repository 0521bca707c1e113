"""Whether a split is the published one whose name its recipe claims."""

import hashlib
from collections.abc import Mapping

import numpy as np

from unprior.readers.ids import read_typed_ids
from unprior.store.artifacts import Statistics
from unprior.store.questions import Questions
from unprior.store.tables import rows_of
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples
from unprior.userio.settings import Settings


class Expected(Settings, frozen=True):
    """What a split that is rebuilt from a list of test ids must come to."""

    train: int
    """With val."""
    test: int
    blob: str
    """The list's hash, as `git hash-object` gives it."""


OFFICIAL: Mapping[str, Expected] = {"VQA-CP v2": Expected(438_183, 219_928, "fc54787ca19616270e474e7a0365f7763e951e47")}
_ADVICE = "For a split from another list, use the recipe vqacp2-rebuilt."


def check_list(listed: Member, expected: Expected) -> None:
    content = listed.read()
    if (found := hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()) != expected.blob:
        raise UserError(
            f"{listed} is not the published list of test ids: its hash is {found}, not {expected.blob}. {_ADVICE}"
        )


def check_questions(questions: Questions, listed: Member, expected: Expected) -> None:
    """Raise unless the questions are those that the list was made from."""
    types = read_typed_ids(listed)
    rows = rows_of(np.array(list(map(int, types)), dtype=np.int64), questions.question_id)
    if wrong := [
        one for one, row in zip(types, rows, strict=True) if row < 0 or questions.answer_type[row] != types[one]
    ]:
        raise UserError(
            f"{len(wrong):,} of the ids in {listed} are not among the questions, or have another answer type there: "
            f"{examples(wrong)}\nVQA-CP v2 needs the whole of VQA v2's train2014 and val2014."
        )
    if (sizes := (len(questions) - len(types), len(types))) != (expected.train, expected.test):
        raise UserError(
            f"The split would have {sizes[0]:,} and {sizes[1]:,} questions, not {expected.train:,} and "
            f"{expected.test:,}. Are the files whole? {_ADVICE}"
        )


def disclaimer(claim: str, sizes: Statistics, expected: Expected | None, is_given: bool) -> str:
    """What must be said of a split that is not the official one."""
    official, found = OFFICIAL[claim], (sizes["train"] + sizes["val"], sizes["test"])
    if found != (official.train, official.test):
        return f"Not {claim}: it has {found[0]:,} and {found[1]:,} questions, which are not the official numbers."
    return "" if is_given and expected in (None, official) else f"Not {claim}: its test questions are others."
