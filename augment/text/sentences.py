"""The `sentences` stage: a frozen vector for each question, which the counting models start from."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from unprior.augment.hub import ModelFiles
from unprior.augment.stage import Cost, Inputs, Stage
from unprior.augment.text.encoder import SENTENCE_MODEL, SentenceEncoder
from unprior.store.artifacts import Record, Statistics
from unprior.store.columns import Declaration
from unprior.store.questions import Questions
from unprior.store.store import Store
from unprior.store.tables import write_table
from unprior.userio.files import replacing
from unprior.userio.progress import progress
from unprior.userio.settings import Device, Settings, Table

SENTENCES = "sentences"
SHARD_SIZE = 4096


class SentenceSettings(Settings, frozen=True):
    encoder: str = SENTENCE_MODEL
    device: Device = "auto"


def build_sentences(
    questions: Questions, encode: Callable[[Sequence[str]], np.ndarray], out: Path, shards: Path
) -> Statistics:
    """Each distinct text is encoded once."""
    distinct = sorted(set(questions.question.tolist()))
    parts = []
    with progress("sentences", len(distinct)) as advance:
        for start in range(0, len(distinct), SHARD_SIZE):
            if not (shard := shards / f"{start}.npy").exists():
                with replacing(shard) as temporary:
                    np.save(temporary, encode(distinct[start : start + SHARD_SIZE]).astype(np.float16))
            parts.append(np.load(shard))
            advance(len(parts[-1]))
        row = {text: index for index, text in enumerate(distinct)}
        vectors = np.concatenate(parts)[[row[text] for text in questions.question.tolist()]]
        write_table(out, {"question_id": questions.question_id, "vector": vectors})
    return {"texts": len(distinct), "width": vectors.shape[1]}


class SentencesStage(Stage):
    name = SENTENCES
    inputs = ("questions",)
    Settings = SentenceSettings
    declaration = Declaration({"vector": "vector"}, listed=False)

    def is_wanted(self) -> bool:
        return (self.recipe.task == "count" and self.recipe.has_features) or self.name in self.recipe.tables

    @cached_property
    def _encoder(self) -> ModelFiles:
        return self.sources.model(self.settings.encoder, "Set sentences.encoder to a folder that holds the model.")

    def cost(self) -> Cost:
        return Cost("questions", 0.002, 768, 1e-4)

    def hub_models(self) -> list[str]:
        return [self.settings.encoder]

    def identify(self) -> Table:
        return {"encoder": self._encoder.revision}

    def check(self) -> None:
        self._encoder.folder()

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        encode = SentenceEncoder(self._encoder, self.settings.device)
        return build_sentences(Questions.read(inputs["questions"].path), encode, out, shards) | {
            "encoder": self._encoder.name
        }


def open_for_new_texts(
    record: Record, store: Store, device: str = "auto"
) -> Callable[[Sequence[str]], dict[str, np.ndarray]]:
    """Return what gives any texts the columns of that `sentences` artifact. The model is loaded at the first call."""

    @cache
    def encoder() -> SentenceEncoder:
        model = ModelFiles.as_used(record.statistics["encoder"], record.origin.settings["encoder"])
        return SentenceEncoder(model, device)

    return lambda texts: {"vector": encoder()(texts).astype(np.float16)}
