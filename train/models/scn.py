"""SCN, the Spatial Counting Network (Dancette et al.): a score for each region, and their sum as the count."""

import math

from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from unprior.store.card import Sizes
from unprior.train.batches import Batch, Images, Texts
from unprior.train.models.base import Losses, Output
from unprior.train.models.counting import CountingModel, question_encoder, regression
from unprior.train.models.layers import binary_entropy, masked_mean
from unprior.train.models.settings import ScnSettings


class MlbFusion(nn.Module):
    """Project both, multiply, signed square root, unit length, linear back."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.region = nn.Sequential(nn.Linear(width, inner), nn.Dropout(dropout))
        self.question = nn.Sequential(nn.Linear(width, inner), nn.Dropout(dropout))
        self.out = nn.Linear(inner, width)

    def forward(self, regions: Tensor, question: Tensor) -> Tensor:
        product = (self.region(regions) * self.question(question)).float()
        rooted = product.relu().sqrt() - (-product).relu().sqrt()  # unlike sign(x)·√|x|, this has a gradient at 0
        return self.out(normalize(rooted, dim=-1))


def entropy_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """The mean binary entropy of the real regions' scores, in bits."""
    return masked_mean(binary_entropy(logits), mask).mean() / math.log(2)


def count_logits(scores: Tensor, counts: int) -> Tensor:
    """(batch, counts): the log probability that so many regions count, if each does by itself, with its score."""
    chances = pad(scores.new_ones(len(scores), 1), (0, counts - 1))
    for score in scores.split(1, dim=1):
        moved = pad(chances[:, :-1] * score, (0, 1))  # the last class takes all that are beyond it
        chances = chances - moved + moved.roll(1, dims=1)
    return (chances + 1e-12).log()


class Scn(CountingModel):
    needs_boxes = True
    takes_new_words = True

    def __init__(self, settings: ScnSettings, sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.counts = settings, sizes.answers
        width, inner = settings.hidden, settings.scaled(768)
        self.encoder = question_encoder(settings, sizes)
        self.region, self.box = nn.Linear(sizes.region_width, width), nn.Linear(4, width)
        self.question = nn.Linear(self.encoder.width, width)
        self.fusion = MlbFusion(width, inner, settings.dropout)
        self.attention = nn.TransformerEncoderLayer(
            width, 1, settings.scaled(500), settings.dropout, activation="gelu", batch_first=True
        )
        self.score = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.GELU(), nn.LayerNorm(inner), nn.Linear(inner, 1)
        )
        if settings.likelihood:  # at even odds, a small count would be too unlikely to have a gradient
            nn.init.constant_(self.score.get_parameter("4.bias"), -2.5)

    def forward(self, images: Images, questions: Texts) -> Output:
        question = self.question(self.encoder(questions))[:, None]
        fused = self.fusion(self.region(images.regions) + self.box(images.boxes), question)
        ignored = ~images.mask & images.mask.any(dim=1, keepdim=True)  # attention to nothing at all is NaN
        logits = self.score(self.attention(fused, src_key_padding_mask=ignored) * question).squeeze(-1).float()
        scores = logits.sigmoid() * images.mask
        output = (
            Output(count_logits(scores, self.counts))
            if self.settings.likelihood
            else regression(scores.sum(dim=1), self.counts)
        )
        return output._replace(region_scores=scores, region_logits=logits)

    def losses(self, output: Output, batch: Batch) -> Losses:
        losses = super().losses(output, batch)
        if self.settings.entropy and not self.settings.likelihood:
            assert output.region_logits is not None
            losses["entropy"] = self.settings.entropy_weight * entropy_loss(output.region_logits, batch.images.mask)
        return losses
