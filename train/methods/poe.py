"""A product of experts: in training, a question type's lean to yes or no answers beside the model, which need not.

Only yes and no get an expert. Elsewhere a type's usual answers are knowledge too: "what color" calls for a colour.
"""

import numpy as np
import torch
from torch import Tensor

from unprior.eval.answers import normalise
from unprior.train.batches import Batch
from unprior.train.examples import TrainingExamples
from unprior.train.methods.base import Method
from unprior.train.methods.settings import PoeSettings
from unprior.train.models.base import Losses, Model, Output


def lean(counts: np.ndarray, smoothing: float) -> np.ndarray:
    """(types, answers): the logarithm of each answer's share in each type, over its share in all types."""
    usual = (counts.sum(axis=0) + 1) / (counts.sum(axis=0) + 1).sum()
    return np.log((counts + smoothing * usual) / (counts.sum(axis=1, keepdims=True) + smoothing) / usual)


class Poe(Method):
    settings: PoeSettings
    kinds: Tensor
    expert: Tensor

    def setup(self, examples: TrainingExamples, output: Output) -> None:
        _, kinds = np.unique(examples.questions.question_type, return_inverse=True)
        polar = [row for row, name in enumerate(examples.targets.names) if normalise(name) in ("yes", "no")]
        counts, expert = np.zeros((kinds.max() + 1, len(polar))), np.zeros((kinds.max() + 1, examples.answers))
        np.add.at(counts, kinds, examples.targets.answer[:, None] == polar)
        expert[:, polar] = self.settings.prior_weight * lean(counts, self.settings.smoothing)
        self.register_buffer("kinds", torch.from_numpy(kinds), persistent=False)
        self.register_buffer("expert", torch.from_numpy(expert).float(), persistent=False)

    def forward(self, model: Model, batch: Batch, epoch: int) -> Losses:
        output = model(batch.images, batch.questions)
        return model.losses(output._replace(logits=output.logits + self.expert[self.kinds[batch.index]]), batch)
