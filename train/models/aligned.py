"""`aligned`: a model for features and word vectors that share one space, as SigLIP's do.

There, how well a word or an answer fits a region can be read off, so it need not be learned from the few questions that
name it. What is learned is which words matter, and what their presence means for the answer.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from unprior.eval.answers import normalise
from unprior.store.card import Sizes
from unprior.train.batches import Batch, Images, Texts
from unprior.train.models.base import Losses, Output, Pretrained, SharingModel, Start, View, vote_loss
from unprior.train.models.encoders import recurrent
from unprior.train.models.layers import as_computed, masked_softmax
from unprior.train.models.settings import AlignedSettings
from unprior.train.vocabulary import PADDING
from unprior.userio.errors import UserError

_IMAGES_TO_MEASURE = 2000
_SIGNS = 4  # of a word's presence: see `presence`
_POINTERS = 3  # weightings of the question's words: where to look, and two for what to check


class SharedSpace(Pretrained):
    """The frozen part. A region times a word, over the word's spread, is a z-score: how unusually well it fits."""

    centres: Tensor
    scales: Tensor
    words: Tensor
    answers: Tensor
    word_spreads: Tensor
    answer_spreads: Tensor
    answer_of_word: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        if sizes.word_width != sizes.region_width:
            raise UserError(
                "aligned needs features and word vectors from the same encoder. Build the dataset from photos, with "
                'extends = "vqa-photos", or train another model.'
            )
        width = sizes.region_width
        self.register_buffer("centres", torch.zeros(2, width))
        self.register_buffer("scales", torch.ones(2, 1))
        for name, count in (("word", sizes.words), ("answer", sizes.answers)):
            self.register_buffer(f"{name}s", torch.zeros(count, width))
            self.register_buffer(f"{name}_spreads", torch.ones(count))
        self.register_buffer("answer_of_word", torch.zeros(sizes.words, dtype=torch.long))

    def forward(self, regions: Tensor) -> Tensor:
        """Regions in standard units. The first is the whole photo, whose vectors lie elsewhere than the cells'."""
        kind = torch.arange(regions.shape[-2], device=regions.device).clamp(max=1)
        lengths, scales = torch.linalg.vector_norm(regions, dim=-1, keepdim=True).clamp(min=1e-6), self.scales[kind]
        return torch.addcmul(-self.centres[kind] / scales, regions, 1 / (lengths * scales))

    def start_from(self, start: Start) -> None:
        features = start.corpus.features
        assert features is not None
        images = np.unique(start.corpus.image_rows[start.rows])
        images = images[:: 1 + len(images) // _IMAGES_TO_MEASURE]
        cells = np.random.default_rng(0).integers(1, features.counts[images, None].clip(min=2), (len(images), 3))
        rows = features.offsets[images, None] + np.insert(cells % features.counts[images, None], 0, 0, axis=1)
        sample = torch.from_numpy(features.features[rows]).to(self.centres)
        for kind, part in enumerate(normalize(sample, dim=-1).split([1, 3], dim=1)):
            self.centres[kind] = part.mean(dim=(0, 1))
            self.scales[kind] = (part - self.centres[kind]).square().mean().sqrt().clamp(min=1e-6)
        standard = self(sample).flatten(0, 1)
        covariance = standard.T @ standard / len(standard)

        answers, nothing = list(map(normalise, start.answers)), np.zeros(self.words.shape[1], dtype=np.float32)
        for names, vectors, spreads in (
            (start.words, self.words, self.word_spreads),
            (answers, self.answers, self.answer_spreads),
        ):
            vectors[:] = normalize(torch.from_numpy(np.stack([start.vectors.get(one, nothing) for one in names])))
            spreads[:] = (vectors @ covariance * vectors).sum(dim=1).clamp(min=1e-6).sqrt()
        number = {answer: row for row, answer in enumerate(answers, 1)}
        self.answer_of_word[:] = torch.tensor([number.get(word, 0) for word in start.words])


def presence(fit: Tensor, mask: Tensor) -> Tensor:
    """From each word's fit to each region: that to the whole photo, the best, the mean, and the mean of the good."""
    shares = mask / mask.sum(dim=-1, keepdim=True)
    best, good = fit.masked_fill(~mask, -torch.inf).amax(dim=-1), (fit.relu().square() * shares).sum(dim=-1).sqrt()
    return torch.stack([fit[..., 0] * mask[..., 0], best, (fit * shares).sum(dim=-1), good], dim=-1) / 2


class Aligned(SharingModel):
    def __init__(self, settings: AlignedSettings, sizes: Sizes) -> None:
        super().__init__()
        hidden, width, half = settings.hidden, sizes.region_width, max(settings.hidden // 2, 1)
        self.space, self.dropout = SharedSpace(sizes), nn.Dropout(settings.dropout)
        self.word, self.own_word = nn.Linear(width, half), nn.Embedding(sizes.words, half)
        self.reader = nn.GRU(half, half, batch_first=True, bidirectional=True)
        self.pointers, self.question = (
            nn.Linear(2 * half, _POINTERS),
            nn.Linear(4 * half + sizes.sentence_width, hidden),
        )
        self.query, self.place = nn.Linear(hidden, width), nn.Linear(hidden, 8)
        self.sign, self.role = nn.Linear(_SIGNS, half), nn.Linear(2 * half, half)
        self.evidence = nn.Linear(2 * half + _POINTERS * _SIGNS, hidden)
        self.image, self.interest = nn.Linear(2 * width, hidden), nn.Linear(hidden, hidden)
        drop = nn.Dropout(settings.classifier_dropout)
        self.mix = nn.Sequential(nn.LayerNorm(hidden), drop, nn.Linear(hidden, 2 * hidden), nn.GELU(), drop)
        self.classifier, self.gates = nn.Linear(2 * hidden, sizes.answers), nn.Linear(hidden, 3)
        self.meaning, self.answer = nn.Linear(2 * hidden, half), nn.Linear(width, half, bias=False)
        nn.init.zeros_(self.own_word.weight)
        nn.init.constant_(self.gates.bias, 0.25)

    def _read(self, questions: Texts) -> tuple[Tensor, Tensor, Tensor]:
        """Each word in its context, the pointers' weights on the words, and the whole question."""
        assert questions.vectors is not None
        real = ((tokens := questions.tokens) != PADDING)[..., None]
        words = self.dropout(self.word(8 * self.space.words[tokens]) + self.own_word(tokens))
        states = recurrent(self.reader, words * real).float()
        pointers = masked_softmax(self.pointers(states).float().transpose(1, 2), real.transpose(1, 2))
        pooled = [states.masked_fill(~real, -1).amax(dim=1), (states * real).sum(dim=1) / real.sum(dim=1)]
        return states, pointers, gelu(self.question(torch.cat([*pooled, self.dropout(8 * questions.vectors)], dim=1)))

    def forward_views(self, images: Images, questions: Texts, views: Sequence[View]) -> list[Output]:
        regions, read = as_computed(self.space(images.regions)), (questions.tokens, *self._read(questions))
        places = torch.cat([images.boxes, images.boxes.square()], dim=-1)
        meanings = self.answer(2 * self.space.answers)
        return [
            self._answer(regions, places, view.mask, meanings, *(one[view.questions] for one in read)) for view in views
        ]

    def _answer(self, regions: Tensor, places: Tensor, mask: Tensor, meanings: Tensor, *read: Tensor) -> Output:
        """regions: (batch, regions, width), in standard units; meanings: (answers, half); `read` is from `_read`."""
        tokens, states, pointers, question = read
        fit = (self.space.words[tokens] @ regions.transpose(1, 2)).float() / self.space.word_spreads[tokens, None]
        learned = regions @ self.query(question)[..., None] / 16 + places @ self.place(question)[..., None]
        attention = masked_softmax(1.5 * (pointers[:, :1] @ fit).squeeze(1) + learned.squeeze(-1), mask)
        attended, whole = (attention[:, None] @ regions).squeeze(1), regions[:, 0] * mask[:, :1]

        signs = presence(fit, mask[:, None])
        seen = gelu(self.sign(signs) + self.role(states))
        clearest = seen.masked_fill((tokens == PADDING)[..., None], -1).amax(dim=1)
        evidence = torch.cat([(pointers[:, 1:2] @ seen).squeeze(1), clearest, (pointers @ signs).flatten(1)], dim=1)
        image = self.image(self.dropout(torch.cat([attended, whole], dim=1)))
        joint = self.mix(question + image * self.interest(question) + self.evidence(evidence))

        near, wide, named = self.gates(question).float().split(1, dim=1)
        logits = self.classifier(joint).float() + self.meaning(joint) @ meanings.T
        logits = logits + (near * attended + wide * whole) @ self.space.answers.T / self.space.answer_spreads
        # An answer that the question names, as in "open or closed?". Other words land in a first column.
        is_named = logits.new_zeros(len(logits), 1 + logits.shape[1]).scatter(1, self.space.answer_of_word[tokens], 1.0)
        return Output(logits + 4 * named * is_named[:, 1:], attention, question=question, joint=joint, image=attended)

    def losses(self, output: Output, batch: Batch) -> Losses:
        return {"vqa": vote_loss(output.logits, batch)}
