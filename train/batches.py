"""Batches: what models and methods are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from unprior.train.vocabulary import PADDING


@dataclass(frozen=True)
class Images:
    regions: Tensor
    """(batch, regions, width)"""
    boxes: Tensor
    """(batch, regions, 4): x1, y1, x2, y2, from 0 to 1."""
    mask: Tensor
    """(batch, regions): False for padding."""


@dataclass(frozen=True)
class Texts:
    tokens: Tensor
    """(batch, MAX_TOKENS); for a list of texts, (batch, texts, MAX_TOKENS), where an absent text is all padding."""
    ids: Tensor | None = None
    """(batch,): the question ids."""
    vectors: Tensor | None = None
    """(batch, width): the column `sentences.vector`."""
    text: list[Any] | None = None
    """As it was written. The questions have it where the model reads `questions.question`."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The columns that the model reads, each a tensor, `Texts`, or a list of labels."""

    def __post_init__(self) -> None:
        _fill(self, "vectors", self.columns.get("sentences.vector"))
        _fill(self, "text", getattr(self.columns.get("questions.question"), "text", None))

    @property
    def lengths(self) -> Tensor:
        return (self.tokens != PADDING).sum(dim=-1)

    def take(self, rows: Tensor) -> Self:
        return type(self)(**{name: _taken(values, rows) for name, values in vars(self).items()})

    def join(self, other: Self) -> Self:
        """These questions, and then `other`, their rewordings, which keep their ids and columns."""
        twice = self.take(torch.arange(len(self.tokens), device=self.tokens.device).repeat(2))
        text = self.text and self.text + (other.text or self.text)
        return replace(twice, tokens=torch.cat([self.tokens, other.tokens]), text=text)


def _fill(record: object, name: str, value: object) -> None:
    if value is not None and getattr(record, name) is None:
        object.__setattr__(record, name, value)


def _taken(values: Any, rows: Tensor) -> Any:
    if isinstance(values, Mapping):
        return {name: _taken(one, rows) for name, one in values.items()}
    if isinstance(values, list):
        return [values[row] for row in rows.tolist()]
    return values.take(rows) if isinstance(values, Texts) else None if values is None else values[rows]


@dataclass(frozen=True)
class Batch:
    images: Images
    questions: Texts
    image_ids: Tensor
    """(batch,): equal for samples of the same image."""
    targets: Tensor
    """(batch, answers): the soft targets."""
    answer: Tensor
    """(batch,): the paper's x, or -1."""
    paraphrases: Texts | None = None
    """The column `paraphrases.paraphrase`."""
    ranking: Tensor | None = None
    """(batch, regions): the column `regions.regions`, best first, padded with -1."""
    index: Tensor | None = None
    """(batch,): each sample's row among the training examples."""
    votes: Tensor | None = None
    """(batch, answers): how many annotators gave each answer."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The columns that the model and the method read, by `stage.column`."""

    def __post_init__(self) -> None:
        _fill(self, "paraphrases", self.columns.get("paraphrases.paraphrase"))
        _fill(self, "ranking", self.columns.get("regions.regions"))
