"""How `tally` reads a question: as one vector, and as a fit to each label of the regions."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize, pad

from unprior.eval.named_boxes import NO_LABEL, LabelNames
from unprior.eval.text import words
from unprior.store.card import Sizes
from unprior.train.columns import LABEL
from unprior.train.models.base import Pretrained, Start
from unprior.train.models.layers import Dropout, masked_softmax
from unprior.train.models.packing import Packing
from unprior.train.vocabulary import PADDING

NOUNS = 2
"""How many things a question can point at: what it asks about, and something beside that."""
_OWN_VECTORS = 2048
"""The commonest words also learn a vector of their own. The rest go by their pretrained one."""
_POSITIONS = 8
_WORD_LENGTH = 12.0
"""A unit vector is stretched to this, which gives its elements about the size that a linear layer expects."""


def unit_vectors(texts: list[str], start: Start, width: int) -> Tensor:
    """Give each text its own vector, else the mean of its words' vectors, at length 1; zeros if there is none."""
    nothing = np.zeros(width, dtype=np.float32)

    def vector(text: str) -> np.ndarray:
        if text in start.vectors:
            return start.vectors[text]
        return sum((start.vectors.get(word, nothing) for word in words(text)), nothing)

    return normalize(torch.from_numpy(np.array([vector(text) for text in texts], np.float32).reshape(-1, width)))


class Reading(NamedTuple):
    question: Tensor
    """(batch, hidden)"""
    fit: Tensor
    """(batch, 1 + labels, NOUNS): how well each label fits the words pointed at, from 0 to 1. Row 0 is no label."""


class Reader(Pretrained):
    """Each word sees its two neighbours. Pointers, which are attention over the words, then pick out the nouns."""

    vectors: Tensor
    label_vectors: Tensor
    label_fit: Tensor
    own_rows: Tensor

    def __init__(self, sizes: Sizes, hidden: int, dropout: float) -> None:
        super().__init__()
        labels = 1 + sizes.columns.get(LABEL, 0)
        self.register_buffer("vectors", torch.zeros(sizes.words, sizes.word_width))
        self.register_buffer("label_vectors", torch.zeros(labels, sizes.word_width))
        self.register_buffer("label_fit", torch.zeros(sizes.words, labels))
        self.register_buffer("own_rows", torch.zeros(sizes.words, dtype=torch.long))
        self.word = nn.Linear(sizes.word_width, hidden)
        self.own = nn.Embedding(min(sizes.words, _OWN_VECTORS), hidden)
        self.position = nn.Embedding(_POSITIONS, hidden)
        self.context, self.pointers = nn.Linear(3 * hidden, hidden), nn.Linear(hidden, NOUNS + 1)
        self.question = nn.Sequential(Dropout(dropout), nn.Linear(3 * hidden, hidden), nn.GELU())
        nn.init.zeros_(self.own.weight)
        nn.init.normal_(self.position.weight, std=0.2)

    def start_from(self, start: Start) -> None:
        width = self.vectors.shape[1]
        self.vectors[PADDING + 2 :] = unit_vectors(list(start.words[PADDING + 2 :]), start, width)
        self.label_vectors[1:] = unit_vectors(list(start.labels), start, width)
        self.label_fit[:] = self._fit(self.vectors)
        names = LabelNames(start.labels)
        for row, word in enumerate(start.words):
            if (label := names.label_of(word)) != NO_LABEL:
                self.label_fit[row, 1 + label] = 1
        asked = Counter(word for text in start.corpus.questions.question[start.rows].tolist() for word in words(text))
        commonest = sorted(range(len(start.words)), key=lambda row: -asked[start.words[row]])
        commonest = [row for row in commonest[: self.own.num_embeddings - 1] if asked[start.words[row]]]
        self.own_rows[commonest] = torch.arange(1, 1 + len(commonest), device=self.own_rows.device)

    def _fit(self, vectors: Tensor) -> Tensor:
        """Square the cosines, so that a label which is only related, as a cat is to a dog, fits little."""
        return (vectors @ self.label_vectors.T).relu().square()

    def add_words(self, vectors: Tensor) -> None:
        vectors = normalize(vectors)
        self.vectors = torch.cat([self.vectors, vectors])
        self.label_fit = torch.cat([self.label_fit, self._fit(vectors)])
        self.own_rows = pad(self.own_rows, (0, len(vectors)))

    def forward(self, tokens: Tensor) -> Reading:
        """tokens: (batch, words). Until they are pooled, the batch's words are the rows of one matrix."""
        is_word = tokens != PADDING
        packing = Packing(is_word)
        numbers = packing.pack(tokens)
        places = packing.pack(torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens))
        states = self.word(_WORD_LENGTH * self.vectors[numbers]) + self.own(self.own_rows[numbers])
        states = (states + self.position(places.clamp(max=_POSITIONS - 1))) * (numbers != PADDING)[:, None]
        goes_on = (places > 0)[:, None]
        neighbours = [states.roll(1, dims=0) * goes_on, states, (states * goes_on).roll(-1, dims=0)]
        states = states + 2 * gelu(self.context(torch.cat(neighbours, dim=1)))

        pointers = masked_softmax(packing.unpack(self.pointers(states)).float().transpose(1, 2), is_word[:, None])
        evenly = is_word / is_word.sum(dim=1, keepdim=True).sqrt()
        # The last pointer is free to read whatever else matters.
        weights = torch.stack([evenly, pointers[:, 0], pointers[:, -1]], dim=1)
        question = self.question((weights @ packing.unpack(states)).flatten(1))
        return Reading(question, (pointers[:, :NOUNS] @ self.label_fit[tokens]).float().transpose(1, 2))
