"""Batches: what models and methods are given."""

from dataclasses import dataclass, replace
from typing import Self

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
    """(batch, MAX_TOKENS)"""
    ids: Tensor | None = None
    """(batch,): the question ids."""
    vectors: Tensor | None = None
    """(batch, width): the vectors of the `sentences` stage."""

    @property
    def lengths(self) -> Tensor:
        return (self.tokens != PADDING).sum(dim=1)

    def take(self, rows: Tensor) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def join(self, other: Self) -> Self:
        """The words of both."""
        return type(self)(torch.cat([self.tokens, other.tokens]))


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
    ranking: Tensor | None = None
    """(batch, regions): the teacher's regions, best first, padded with -1."""
    index: Tensor | None = None
    """(batch,): each sample's row among the training examples."""
