"""Batches: what models and methods are given. `collate` builds them."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding

from unprior.train.columns import PARAPHRASE, QUESTION, REGION_ORDER, SENTENCE
from unprior.train.vocabulary import PADDING


class LabelledRegions(NamedTuple):
    """Regions' vectors in two parts: the label's, which many share, and the rest."""

    label_vectors: Tensor
    """(labels, width). Padding has the last, which is zeros."""
    labels: Tensor
    """(batch, regions)"""
    rest: Tensor
    """(batch, regions, width)"""

    def joined(self) -> Tensor:
        return torch.cat([embedding(self.labels, self.label_vectors), self.rest], dim=-1)


@dataclass(frozen=True, init=False)
class Images:
    regions: Tensor
    """(batch, regions, width)"""
    boxes: Tensor
    """(batch, regions, 4): x1, y1, x2, y2, from 0 to 1."""
    mask: Tensor
    """(batch, regions): False for padding and for hidden regions. An image with no region is False throughout."""
    columns: Mapping[str, Any]
    """By `stage.column`: (batch, regions, ...) for a region's column, and (batch, ...) for an image's.

    `features.label` is each region's row of the model's labels, or -1, and `features.score` the detector's confidence.
    """
    parts: ClassVar[LabelledRegions | None] = None
    """The regions in parts, where they came so, until `regions` is first read. `Packing` works on these."""

    def __init__(
        self, regions: Tensor | LabelledRegions, boxes: Tensor, mask: Tensor, columns: Mapping[str, Any] | None = None
    ) -> None:
        _set(self, boxes=boxes, mask=mask, columns=columns or {})
        if isinstance(regions, LabelledRegions):
            _set(self, parts=regions)
        else:
            _set(self, regions=regions)

    def __getattr__(self, name: str) -> Any:
        if name != "regions" or self.parts is None:
            raise AttributeError(name)
        _set(self, regions=self.parts.joined(), parts=None)  # the reader may change them, or ask for their gradient
        return self.regions


@dataclass(frozen=True, init=False)
class Texts:
    tokens: Tensor
    """(batch, max_tokens); for a list of texts, (batch, texts, max_tokens), where an absent text is all padding."""
    ids: Tensor | None
    """(batch,): the question ids."""
    text: list[Any] | None
    """As it was written. The questions have it where the model reads `questions.question`."""
    columns: Mapping[str, Any]
    """The columns that the model reads, each a tensor, `Texts`, or a list of labels."""

    def __init__(
        self,
        tokens: Tensor,
        ids: Tensor | None = None,
        vectors: Tensor | None = None,
        text: list[Any] | None = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        _set(self, tokens=tokens, ids=ids, text=text, columns=_with(columns, {SENTENCE: vectors}))

    @property
    def vectors(self) -> Tensor | None:
        """(batch, width): the column `sentences.vector`."""
        return self.columns.get(SENTENCE)

    @property
    def lengths(self) -> Tensor:
        return (self.tokens != PADDING).sum(dim=-1)

    def take(self, rows: Tensor) -> Self:
        return type(self)(**{name: _taken(values, rows) for name, values in vars(self).items()})

    def join(self, other: "Texts") -> Self:
        """Append `other`, these questions' rewordings. A rewording keeps its question's id, and any column it lacks."""
        reworded = {**self.columns, **other.columns, QUESTION: Texts(other.tokens, text=other.text)}
        return type(self)(
            torch.cat([self.tokens, other.tokens]),
            _joined(self.ids, self.ids),
            text=_joined(self.text, other.text),
            columns={name: _joined(values, reworded[name]) for name, values in self.columns.items()},
        )


@dataclass(frozen=True, init=False)
class Batch:
    images: Images
    questions: Texts
    image_ids: Tensor
    """(batch,): equal for samples of the same image."""
    targets: Tensor
    """(batch, answers): the soft targets."""
    answer: Tensor
    """(batch,): the paper's x, or -1."""
    index: Tensor | None
    """(batch,): each sample's row among the training examples."""
    votes: Tensor | None
    """(batch, answers): how many annotators gave each answer."""
    columns: Mapping[str, Any]
    """By `stage.column`: those that the method reads and, behind them, those of `questions`."""
    is_added: Tensor | None
    """(batch,): True for an added sample, and False for a question of the dataset."""

    def __init__(
        self,
        images: Images,
        questions: Texts,
        image_ids: Tensor,
        targets: Tensor,
        answer: Tensor,
        paraphrases: Texts | None = None,
        ranking: Tensor | None = None,
        index: Tensor | None = None,
        votes: Tensor | None = None,
        columns: Mapping[str, Any] | None = None,
        is_added: Tensor | None = None,
    ) -> None:
        given = _with(columns, {PARAPHRASE: paraphrases, REGION_ORDER: ranking})
        of_method = {name: values for name, values in given.items() if name not in questions.columns}
        _set(self, images=images, questions=questions, columns=ChainMap(of_method, dict(questions.columns)))
        _set(self, image_ids=image_ids, targets=targets, answer=answer, index=index, votes=votes, is_added=is_added)

    @property
    def paraphrases(self) -> Texts | None:
        """The column `paraphrases.paraphrase`."""
        return self.columns.get(PARAPHRASE)

    @property
    def ranking(self) -> Tensor | None:
        """(batch, regions): the column `regions.regions`, best first, padded with -1."""
        return self.columns.get(REGION_ORDER)


def _set(record: object, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(record, name, value)


def _with(columns: Mapping[str, Any] | None, short: Mapping[str, Any]) -> dict[str, Any]:
    """Add to `columns` those that were given by their short names."""
    return {**(columns or {}), **{name: values for name, values in short.items() if values is not None}}


def _taken(values: Any, rows: Tensor) -> Any:
    if values is None:
        return None
    if isinstance(values, Texts):
        return values.take(rows)
    if isinstance(values, Mapping):
        return {name: _taken(column, rows) for name, column in values.items()}
    if isinstance(values, list):
        return [values[row] for row in rows.tolist()]
    return values[rows]


def _joined(first: Any, second: Any) -> Any:
    if first is None:
        return None
    if isinstance(first, Texts):
        return first.join(second)
    if isinstance(first, list):
        return first + (second or first)
    return torch.cat([first, second])
