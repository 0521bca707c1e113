"""The settings of the models."""

from unprior.store.settings import Positive, Share
from unprior.train.settings import ComponentSettings


class BackboneSettings(ComponentSettings, frozen=True):
    """UpDn and SAN."""

    hidden: Positive = 1280
    word_dropout: Share = 0.4
    attention_dropout: Share = 0.2
    dropout: Share = 0.1
    classifier_dropout: Share = 0.5

    def reads(self, epochs: int) -> tuple[str, ...]:
        return ("features", "vectors")
