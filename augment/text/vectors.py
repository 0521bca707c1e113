"""The `vectors` stage: GloVe as a table, or the words through a text encoder."""

from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from unprior.augment.hub import ModelFiles
from unprior.augment.stage import Inputs, Stage
from unprior.augment.text.words import CENTRE, WordVectors, build_word_vectors, vocabulary
from unprior.store.artifacts import Record, Statistics
from unprior.store.questions import Questions
from unprior.store.store import Store
from unprior.store.tables import texts, write_table
from unprior.userio import limits
from unprior.userio.archives import Member, members
from unprior.userio.errors import UserError, examples
from unprior.userio.progress import progress
from unprior.userio.settings import Device, Settings, Table

VECTORS = "vectors"
GLOVE_REPOSITORY = "stanfordnlp/glove"
GLOVE_SETS = {"6B": "glove.6B.zip", "42B": "glove.42B.300d.zip", "840B": "glove.840B.300d.zip"}
_SPACE = 2
"""The revision of an encoder's vectors, which leaves GloVe its keys. Those without one were centred on a dataset."""


class VectorSettings(Settings, frozen=True):
    glove: str = "6B"
    """A key of `GLOVE_SETS`, a file, or "none"."""
    encoder: str = ""
    """In place of GloVe: "siglip", or any sentence encoder's hub name or folder."""
    device: Device = "auto"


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
                expected = f", not {width}" if width else ""
                raise ValueError(f"{len(numbers)} numbers after the word{expected}")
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


class VectorsStage(Stage):
    name = VECTORS
    Settings = VectorSettings

    def configure(self, table: Table) -> None:
        super().configure(table)
        if self.settings.encoder:
            if table.get("glove", "none") != "none":
                raise UserError('Bad setting vectors: give `glove` or `encoder`, not both (encoder = "" clears it).')
            self.inputs = ("questions",)

    @cached_property
    def _encoder(self) -> ModelFiles:
        return self.sources.model(self.settings.encoder, "Set vectors.encoder to a folder that holds the model.")

    def is_wanted(self) -> bool:
        """The default, a large download, is fetched only where a model will read it."""
        is_read = self.recipe.task == "vqa" and self.recipe.has_features
        return self.recipe.trains and (bool(self.recipe.table(self.name).keys() & {"glove", "encoder"}) or is_read)

    @cached_property
    def _repository(self) -> ModelFiles:
        advice = 'Set vectors.glove to a GloVe file or to "none", or vectors.encoder to "siglip".'
        return self.sources.model(GLOVE_REPOSITORY, advice, probe=".gitattributes")

    def _path(self) -> Path | None:
        if self.settings.glove in GLOVE_SETS:
            return self._repository.file(GLOVE_SETS[self.settings.glove])
        return None if self.settings.glove == "none" else self.recipe.locate(self.settings.glove)

    def hub_models(self) -> list[str]:
        if self.settings.encoder:
            return [self.settings.encoder]
        return [GLOVE_REPOSITORY] if self.settings.glove in GLOVE_SETS else []

    def identify(self) -> Table:
        if self.settings.encoder:
            return {"encoder": self._encoder.revision, "space": _SPACE}
        if self.settings.glove in GLOVE_SETS:
            return {"glove": self.settings.glove, "revision": self._repository.revision}
        return {"glove": "none" if self.settings.glove == "none" else self.sources.file(self.settings.glove)}

    def check(self) -> None:
        if self.settings.encoder:
            self._encoder.folder()
        elif path := self._path():
            read_glove(glove_member(path), most_lines=100)

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        if not self.settings.encoder:
            return build_vectors(self._path(), out)
        questions, earlier = Questions.read(inputs["questions"].path), self.earlier()
        encode = WordVectors(self._encoder, self.settings.device, earlier)
        words = vocabulary(questions.question.tolist(), questions.answer.tolist())
        vectors = build_word_vectors(words, encode, out, shards, earlier)
        np.save(out / CENTRE, encode.centre)
        return {"words": len(words), "width": vectors.shape[1], "encoder": self._encoder.name}


def open_for_new_words(record: Record, store: Store, device: str = "auto") -> WordVectors | None:
    """Return what gives any word its vector in the space of that `vectors` artifact.

    None for GloVe, which has no more than its table, and for vectors that were centred on their own dataset.
    """
    settings = record.origin.settings
    if settings.get("space") != _SPACE:
        return None
    model = ModelFiles.as_used(record.statistics["encoder"], settings["encoder"])
    return WordVectors(model, device, [store.folder(record)])
