"""SSL-VQA (Zhu et al. 2020): after a plain phase, the answer must not be likely with another sample's image."""

import torch
from torch import Tensor

from unprior.train.batches import Batch
from unprior.train.methods.base import Method
from unprior.train.methods.ddg import negative_probabilities
from unprior.train.methods.settings import SslSettings
from unprior.train.models.base import Losses, Model, View


class Ssl(Method):
    settings: SslSettings

    def forward(self, model: Model, batch: Batch, epoch: int, permutation: Tensor | None = None) -> Losses:
        if epoch <= self.settings.positive_epochs:
            return super().forward(model, batch, epoch)
        in_order, mask = torch.arange(len(batch.answer), device=batch.answer.device), batch.images.mask
        drawn = torch.randperm(len(in_order), device=in_order.device) if permutation is None else permutation
        views = [View(in_order, mask), View(drawn.argsort(), mask)]
        original, negative = model.forward_views(batch.images, batch.questions, views)
        p, _ = negative_probabilities(negative.logits.float(), batch, drawn)
        return model.losses(original, batch) | {"neg": self.settings.negative_weight * p.mean()}
