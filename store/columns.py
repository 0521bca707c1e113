"""The columns that a stage adds to each question. A kind says once how it is stored, batched, shown and exported."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

ColumnName = Annotated[str, msgspec.Meta(pattern=r"\A(?!question_id\Z)[a-z][a-z0-9_]*\Z")]
KindName = Literal["text", "texts", "label", "number", "vector", "regions"]


class Kind(NamedTuple):
    dtype: type
    is_list: bool = False
    padding: Any = None
    """What fills up the shorter lists; None where all must be equally long."""
    has_words: bool = False
    """Whether it is language: its words join the vocabulary, and a batch holds it as `Texts`."""

    def stored(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """A value for each question, as an array. Raises `ValueError` or `TypeError` for values of another kind."""
        if self.padding is not None and not (isinstance(values, np.ndarray) and values.ndim == 2):
            width = max(map(len, values), default=1) or 1
            values = [one if isinstance(one, str) else [*one, *[self.padding] * (width - len(one))] for one in values]
        array: np.ndarray = np.array(values, dtype=self.dtype)
        if array.ndim != 1 + self.is_list or (array.dtype == object and not set(map(type, array.flat)) <= {str}):
            raise ValueError("they have another shape or type")
        return array

    def joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        is_ragged = len({part.shape[1:] for part in parts}) > 1
        return self.stored([one for part in parts for one in part]) if is_ragged else np.concatenate(parts)

    def plain(self, array: np.ndarray) -> list[Any]:
        """The values as `show` and the exports give them."""
        values = (array.astype(float).round(4) if array.dtype.kind == "f" else array).tolist()
        return values if self.padding is None else [[one for one in row if one != self.padding] for row in values]


KINDS: dict[str, Kind] = {
    "text": Kind(object, has_words=True),
    "texts": Kind(object, is_list=True, padding="", has_words=True),
    "label": Kind(object),
    "number": Kind(np.float32),
    "vector": Kind(np.float32, is_list=True),
    "regions": Kind(np.int16, is_list=True, padding=-1),
}


class Column(NamedTuple):
    kind: Kind
    values: np.ndarray


class Declaration(msgspec.Struct, frozen=True):
    """What a manifest says of a stage's table, so that reading it takes none of the stage's code."""

    columns: dict[ColumnName, KindName] = {}
    training_only: bool = False
    """Whether it has rows only for train and val."""
    listed: bool = True
    """Whether `show` and the exports give its columns."""


_FORMAT_1 = {
    "questions": Declaration({"question": "text"}, listed=False),
    "paraphrases": Declaration({"paraphrase": "text", "route": "label", "similarity": "number"}, training_only=True),
    "regions": Declaration({"regions": "regions"}, training_only=True),
    "sentences": Declaration({"vector": "vector"}, listed=False),
}


def format_1_declaration(stage: str, statistics: Mapping[str, Any]) -> Declaration:
    """Format 1 declared nothing. There, only a counting split has histograms, and with them a concept."""
    return Declaration({"concept": "label"}) if "histograms" in statistics else _FORMAT_1.get(stage, Declaration())
