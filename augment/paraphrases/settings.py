"""The keys of `[paraphrases]`."""

from typing import Annotated, Literal

import msgspec

from unprior.augment.text.encoder import SENTENCE_MODEL
from unprior.userio.settings import Device, Settings, SourceFile


class ParaphraseSettings(Settings, frozen=True):
    file: str | SourceFile = ""
    """Paraphrases to import, in place of making them."""
    min_similarity: Annotated[float, msgspec.Meta(ge=-1, le=1)] = 0.8
    guard: bool = True
    """False gives the paper's choice: the most similar candidate, however dissimilar, whatever it asks."""
    synonyms: str = "wordnet"
    """Or a PPDB file, or "none"."""
    encoder: str = SENTENCE_MODEL
    device: Device = "auto"
    count: Annotated[int, msgspec.Meta(ge=1, le=100)] = 1
    choose: Literal["similar", "diverse"] = "similar"
    candidates: str | SourceFile = ""
    """A table of candidates, in place of translations."""
    generator: str = ""
    """An instruction-tuned model that writes candidates, in place of translations."""
    lazy: bool = False
    """Translate in this stage, through a language only for the questions that still lack a paraphrase."""
    corrections: str | SourceFile = ""
    entailment: str = "cross-encoder/nli-deberta-v3-xsmall"
    fluency: str = "distilbert/distilroberta-base"

    def __post_init__(self) -> None:
        if self.file and (self.candidates or self.generator):
            raise ValueError("`file` gives the paraphrases as they are, so there is no use for candidates")

    @property
    def translates(self) -> bool:
        return not (self.file or self.candidates or self.generator)

    @property
    def models(self) -> dict[str, str]:
        """Those that it needs, by their keys."""
        keys = ["encoder", *["entailment", "fluency"] * self.guard, *["generator"] * bool(self.generator)]
        return {} if self.file else {key: getattr(self, key) for key in keys}
