"""A product of experts: the prior of the question's type answers beside the model in training, and is then left out."""

import numpy as np
import torch
from torch import Tensor

from unprior.eval.answers import answer_type
from unprior.train.batches import Batch
from unprior.train.examples import TrainingExamples
from unprior.train.methods.base import Method
from unprior.train.methods.settings import PoeSettings
from unprior.train.models.base import Losses, Model, Output


def prior_logits(votes: np.ndarray, families: np.ndarray, smoothing: float) -> np.ndarray:
    """How much likelier each type of question makes each answer than others of its family, in logarithms.

    votes: (types, answers), in questions; families: (answers,), such as yes/no. That "is the" calls for yes or no is
    knowledge, and stays with the model. That it calls for yes is a prior.
    """
    alike = np.eye(families.max() + 1)[families]
    overall = votes.sum(axis=0) + 0.1
    usual = overall / (overall @ alike @ alike.T)
    return np.log((votes + smoothing * usual) / (votes @ alike @ alike.T + smoothing) / usual)


class Poe(Method):
    settings: PoeSettings
    kinds: Tensor
    expert: Tensor

    def setup(self, examples: TrainingExamples, output: Output) -> None:
        _, kinds = np.unique(examples.questions.question_type, return_inverse=True)
        classes, votes = examples.targets.classes, np.zeros((kinds.max() + 1, examples.answers + 1))
        np.add.at(votes, (kinds[:, None], classes + 1), 1 / (classes >= 0).sum(axis=1, keepdims=True).clip(min=1))
        families = np.unique(list(map(answer_type, examples.targets.names)), return_inverse=True)[1]
        expert = self.settings.prior_weight * prior_logits(votes[:, 1:], families, self.settings.smoothing)
        self.register_buffer("kinds", torch.from_numpy(kinds), persistent=False)
        self.register_buffer("expert", torch.from_numpy(expert).float(), persistent=False)

    def forward(self, model: Model, batch: Batch, epoch: int) -> Losses:
        output = model(batch.images, batch.questions)
        return model.losses(output._replace(logits=output.logits + self.expert[self.kinds[batch.index]]), batch)
