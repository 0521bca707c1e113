"""Layers that several models use."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from unprior.train.batches import Texts
from unprior.train.card import Sizes
from unprior.train.vocabulary import PADDING, SPECIAL_WORDS


class NormedLinear(nn.Linear):
    """Weight normalisation with one gain for the whole matrix."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.gain = nn.Parameter(self.weight.detach().norm())

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.linear(values, self.weight * (self.gain / self.weight.norm()), self.bias)


def fc(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    """The papers' FC."""
    return nn.Sequential(NormedLinear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout))


def classifier(hidden: int, answers: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(fc(hidden, 2 * hidden, dropout), NormedLinear(2 * hidden, answers))


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """A softmax over the last axis, in which padding gets exactly 0."""
    return scores.masked_fill(~mask, -torch.inf).softmax(dim=-1)


class RecurrentEncoder(nn.Module):
    """Words through a GRU or an LSTM, which stops at each question's last real token."""

    def __init__(self, cell: type[nn.GRU] | type[nn.LSTM], sizes: Sizes, hidden: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(sizes.words, sizes.word_width, padding_idx=PADDING)
        self.dropout = nn.Dropout(dropout)
        self.cell = cell(sizes.word_width, hidden, batch_first=True)

    @torch.no_grad()
    def start_from(self, words: Sequence[str], vectors: Mapping[str, np.ndarray]) -> None:
        """Use pretrained vectors. Other words keep random ones, scaled to match."""
        weight = self.embedding.weight
        if rows := [row for row, word in enumerate(words) if word in vectors]:
            known = torch.from_numpy(np.stack([vectors[words[row]] for row in rows]))
            weight *= known.square().mean().sqrt()
            weight[rows] = known
        weight[: len(SPECIAL_WORDS)] = 0  # training rarely meets the unknown word, so it should say nothing

    def forward(self, questions: Texts) -> Tensor:
        """(batch, hidden)"""
        packed = pack_padded_sequence(questions.tokens, questions.lengths, batch_first=True, enforce_sorted=False)
        _, state = self.cell(packed._replace(data=self.dropout(self.embedding(packed.data))))
        return (state[0] if isinstance(state, tuple) else state)[0]
