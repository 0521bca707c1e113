"""The same UpDn as a user would write it: torch's own layers, padded tensors in memory, and a DataLoader."""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.data import DataLoader, TensorDataset

from unprior.store.card import Sizes
from unprior.train.preparation import Training

_WARM_UP = 3


def fc(inputs: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(weight_norm(nn.Linear(inputs, outputs), dim=None), nn.ReLU(), nn.Dropout(dropout))


class Attention(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.region, self.question = fc(width, hidden, 0.2), fc(hidden, hidden, 0.2)
        self.score = nn.Sequential(fc(hidden, hidden, 0.2), weight_norm(nn.Linear(hidden, 1), dim=None))

    def forward(self, regions: Tensor, mask: Tensor, question: Tensor) -> Tensor:
        scores = self.score(self.region(regions) * self.question(question)[:, None]).squeeze(-1)
        return scores.masked_fill(~mask, -torch.inf).softmax(dim=1)


class PlainUpDn(nn.Module):
    def __init__(self, sizes: Sizes, hidden: int) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Embedding(sizes.words, sizes.word_width, padding_idx=0), nn.Dropout(0.4))
        self.gru = nn.GRU(sizes.word_width, hidden, batch_first=True)
        self.heads = nn.ModuleList(Attention(sizes.region_width, hidden) for _ in range(2))
        self.image, self.question = fc(sizes.region_width, hidden, 0.1), fc(hidden, hidden, 0.1)
        last = weight_norm(nn.Linear(2 * hidden, sizes.answers), dim=None)
        self.classifier = nn.Sequential(nn.BatchNorm1d(hidden, affine=False), fc(hidden, 2 * hidden, 0.5), last)

    def forward(self, regions: Tensor, mask: Tensor, tokens: Tensor) -> Tensor:
        states, _ = self.gru(self.words(tokens))
        question = states[torch.arange(len(tokens)), (tokens != 0).sum(dim=1) - 1]
        attention = self.heads[0](regions, mask, question) + self.heads[1](regions, mask, question)
        return self.classifier(self.image((attention[..., None] * regions).sum(dim=1)) * self.question(question))


def seconds_of_a_plain_loop(training: Training, steps: int) -> float:
    """Give the CPU seconds for a question, on one thread."""
    sizes, size, threads = training.predictor.card.sizes, training.config.loop.batch_size, torch.get_num_threads()
    rows = np.random.default_rng(0).permutation(len(training.train))[: (_WARM_UP + steps) * size]
    images, questions = training.train.inputs(rows, torch.device("cpu"))
    answers = torch.from_numpy(training.train.targets.answer[rows])
    loader = DataLoader(TensorDataset(images.regions, images.mask, questions.tokens, answers), size, shuffle=True)
    model = PlainUpDn(sizes, training.config.table()["hidden"])
    optimiser = torch.optim.AdamW(model.parameters())
    torch.set_num_threads(1)
    for number, (regions, mask, tokens, answer) in enumerate(loader):
        if number == _WARM_UP:
            start = time.process_time()
        is_known = (answer >= 0).float()  # a rare answer is not in the vocabulary
        targets = torch.zeros(size, sizes.answers).scatter_(1, answer.clamp(min=0)[:, None], is_known[:, None])
        loss = binary_cross_entropy_with_logits(model(regions, mask, tokens), targets, reduction="sum") / size
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimiser.step()
    spent = time.process_time() - start
    torch.set_num_threads(threads)
    return spent / (steps * size)
