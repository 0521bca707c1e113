"""`q-only` for VQA: UpDn without the image. What it scores is what the questions give away."""

from torch import nn

from unprior.store.card import Sizes
from unprior.train.batches import Images, Texts
from unprior.train.models.base import Output
from unprior.train.models.calibration import Calibrated
from unprior.train.models.encoders import RecurrentEncoder
from unprior.train.models.layers import classifier, fc
from unprior.train.models.settings import BlindSettings


class Blind(Calibrated):
    takes_new_words = True

    def __init__(self, settings: BlindSettings, sizes: Sizes) -> None:
        super().__init__(settings, sizes)
        self.encoder = RecurrentEncoder(nn.GRU, sizes, settings.hidden, settings.word_dropout)
        self.question = fc(settings.hidden, settings.hidden, settings.dropout)
        self.norm = nn.BatchNorm1d(settings.hidden, affine=False)
        self.classifier = classifier(settings.hidden, sizes.answers, settings.classifier_dropout)

    def forward(self, images: Images, questions: Texts) -> Output:
        question = self.encoder(questions)
        joint = self.norm(self.question(question))
        return Output(self.calibration.logits(self.classifier(joint)), question=question, joint=joint)
