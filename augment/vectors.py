"""The `vectors` stage: GloVe as a table."""

from itertools import islice
from pathlib import Path

import numpy as np

from unprior.store import limits
from unprior.store.archives import Member, members
from unprior.store.artifacts import Statistics
from unprior.store.errors import UserError, examples
from unprior.store.progress import progress
from unprior.store.settings import Settings
from unprior.store.tables import texts, write_table

GLOVE_REPOSITORY = "stanfordnlp/glove"
GLOVE_SETS = {"6B": "glove.6B.zip", "42B": "glove.42B.300d.zip", "840B": "glove.840B.300d.zip"}


class VectorSettings(Settings, frozen=True):
    glove: str = "6B"
    """A key of `GLOVE_SETS`, a file, or "none"."""


def glove_member(path: Path) -> Member:
    """The vectors in a file. Of several in a zip, as in the published 6B, those that are 300 wide."""
    found = members(path, r"\.(txt|vec)$")
    chosen = found if len(found) == 1 else [member for member in found if "300d" in str(member.inner)]
    if len(chosen) != 1:
        raise UserError(f"{path} holds several sets of vectors ({examples([one.inner for one in found])}). Unpack one.")
    return chosen[0]


def read_glove(member: Member, most_lines: int | None = None) -> dict[str, np.ndarray]:
    """Each word's vector. The first line tells the width, because later tokens may hold blanks."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in enumerate(islice(member.lines(limits.TABLE_LINE_BYTES), most_lines), 1):
        try:
            text = line.decode("utf-8-sig").rstrip("\r\n ")
            if not text or (number == 1 and text.count(" ") == 1 and text.replace(" ", "").isdigit()):
                continue  # a blank line, or word2vec's header
            width = width or text.count(" ")
            word, *numbers = text.rsplit(" ", width)
            if not width or len(numbers) != width:
                raise ValueError(f"{len(numbers)} numbers after the word" + f", not {width}" * bool(width))
            vector = np.array(numbers, dtype=np.float32)
            if not np.isfinite(vector).all():
                raise ValueError("a number is NaN or infinite")
        except ValueError as error:
            raise UserError(f"{member}, line {number}: {error}.") from None
        vectors.setdefault(word, vector)
    if not vectors:
        raise UserError(f"{member} holds no vectors.")
    return vectors


def build_vectors(path: Path | None, out: Path) -> Statistics:
    """Without a file the table is empty, and every word starts from random numbers."""
    with progress("vectors", 2) as advance:
        vectors = read_glove(glove_member(path)) if path else {}
        advance(1)
        words = sorted(vectors)
        table = np.stack([vectors[word] for word in words]) if words else np.empty((0, 0), dtype=np.float32)
        write_table(out, {"word": texts(words), "vector": table})
    return {"words": len(words), "width": table.shape[1]}
