"""The plainest baselines: an MLP on the question, on the mean region, or on both."""

import torch
from torch import nn

from unprior.store.card import Sizes
from unprior.train.batches import Images, Texts
from unprior.train.models.base import Output
from unprior.train.models.counting import CountHead, CountingModel, question_encoder
from unprior.train.models.layers import Dropout, mean_region, mlp
from unprior.train.models.settings import CountingSettings


def _classifier(inputs: int, settings: CountingSettings, sizes: Sizes) -> nn.Sequential:
    hidden = settings.hidden
    return nn.Sequential(
        mlp(inputs, hidden, hidden), Dropout(settings.dropout), CountHead(hidden, sizes.answers, settings.regress)
    )


class QuestionOnly(CountingModel):
    takes_new_words = True

    def __init__(self, settings: CountingSettings, sizes: Sizes) -> None:
        super().__init__()
        self.encoder = question_encoder(settings, sizes)
        self.classifier = _classifier(self.encoder.width, settings, sizes)

    def forward(self, images: Images, questions: Texts) -> Output:
        question = self.encoder(questions)
        return self.classifier(question)._replace(question=question)


class ImageOnly(CountingModel):
    def __init__(self, settings: CountingSettings, sizes: Sizes) -> None:
        super().__init__()
        self.classifier = _classifier(sizes.region_width, settings, sizes)

    def forward(self, images: Images, questions: Texts) -> Output:
        return self.classifier(mean_region(images))


class QuestionAndImage(CountingModel):
    takes_new_words = True

    def __init__(self, settings: CountingSettings, sizes: Sizes) -> None:
        super().__init__()
        self.encoder = question_encoder(settings, sizes)
        self.classifier = _classifier(self.encoder.width + sizes.region_width, settings, sizes)

    def forward(self, images: Images, questions: Texts) -> Output:
        question = self.encoder(questions)
        return self.classifier(torch.cat([question, mean_region(images)], dim=1))._replace(question=question)
