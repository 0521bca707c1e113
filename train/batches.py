"""Batches: what models and methods are given, gathered from a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unprior.store.corpus import Corpus
from unprior.store.features import Features
from unprior.train.targets import Targets
from unprior.train.vocabulary import PADDING, encode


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


def gather_images(features: Features | None, rows: np.ndarray, device: torch.device) -> Images:
    """Those images, padded to the most regions among them. Without features, each has no regions."""
    if features is None:
        regions, boxes, mask = np.empty((len(rows), 0, 0)), np.empty((len(rows), 0, 4)), np.empty((len(rows), 0), bool)
    else:
        counts = features.counts[rows]
        mask = np.arange(counts.max()) < counts[:, None]
        positions = np.where(mask, features.offsets[rows, None] + np.arange(counts.max()), 0)
        regions, boxes = features.features.take(positions, axis=0), features.boxes.take(positions, axis=0)
        boxes = (boxes / np.tile(features.sizes[rows], 2)[:, None]).astype(np.float32).clip(0, 1)
        regions[~mask] = boxes[~mask] = 0
    moved = [torch.from_numpy(values).to(device) for values in (regions, boxes, mask)]
    return Images(moved[0].float(), moved[1].float(), moved[2])  # float16 crosses to the device, and is widened there


def _texts(tokens: np.ndarray, device: torch.device) -> Texts:
    return Texts(torch.from_numpy(tokens).to(device).long())


class Examples:
    """Some of a corpus's questions, as a model's input."""

    def __init__(self, corpus: Corpus, rows: np.ndarray, words: Sequence[str]) -> None:
        self.questions = corpus.questions.take(rows)
        self.features = corpus.features
        self.image_rows = corpus.image_rows[rows]
        self._tokens = encode(self.questions.question.tolist(), words)
        self._vectors = corpus.column("sentences", "vector", rows) if "sentences" in corpus.artifacts else None

    def __len__(self) -> int:
        return len(self.questions)

    def inputs(self, rows: np.ndarray, device: torch.device) -> tuple[Images, Texts]:
        texts = replace(
            _texts(self._tokens[rows], device),
            ids=torch.from_numpy(self.questions.question_id[rows]).to(device),
            vectors=None if self._vectors is None else torch.from_numpy(self._vectors[rows]).to(device).float(),
        )
        return gather_images(self.features, self.image_rows[rows], device), texts


class TrainingExamples(Examples):
    """The same with targets, and with positives where the corpus has them."""

    def __init__(self, corpus: Corpus, rows: np.ndarray, words: Sequence[str], targets: Targets, answers: int) -> None:
        super().__init__(corpus, rows, words)
        self.targets, self._answers = targets, answers
        self._paraphrases = self._ranking = None
        if "paraphrases" in corpus.artifacts:
            self._paraphrases = encode(corpus.column("paraphrases", "paraphrase", rows).tolist(), words)
        if "regions" in corpus.artifacts:
            self._ranking = corpus.column("regions", "regions", rows)

    def batch(self, rows: np.ndarray, device: torch.device) -> Batch:
        def tensor(column: np.ndarray) -> Tensor:
            return torch.from_numpy(column[rows]).to(device)

        # Answers outside the vocabulary, -1, land in a first column that is then cut off.
        targets = torch.zeros(len(rows), self._answers + 1, device=device)
        targets.scatter_(1, tensor(self.targets.classes) + 1, tensor(self.targets.values))
        return Batch(
            *self.inputs(rows, device),
            image_ids=tensor(self.image_rows),
            targets=targets[:, 1:],
            answer=tensor(self.targets.answer),
            paraphrases=None if self._paraphrases is None else _texts(self._paraphrases[rows], device),
            ranking=None if self._ranking is None else tensor(self._ranking).long(),
        )
