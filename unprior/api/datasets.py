"""For a training loop of one's own: a PyTorch dataset, and DDG's loss."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unprior.store.questions import SPLITS
from unprior.store.store import Store
from unprior.train.batches import Batch, Images, Texts
from unprior.train.config import resolve
from unprior.train.examples import TrainingExamples
from unprior.train.gathering import ImageSource
from unprior.train.methods.ddg import Ddg
from unprior.train.methods.settings import NEED_POSITIVES, DdgSettings
from unprior.train.models.base import Losses, Model, Output
from unprior.train.vocabulary import choose_words
from unprior.userio.errors import UserError, suggest
from unprior.userio.settings import parse_settings

_SHORT_NAMES = {
    "sentences.vector": "sentence",
    "regions.regions": "ranking",
    "paraphrases.paraphrase": "paraphrase",
    "paraphrases.paraphrase_tokens": "paraphrase_tokens",
}


class QuestionDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """One split. Items are dictionaries of tensors with fixed shapes, so a plain DataLoader batches them."""

    def __init__(self, name: str | None, split: str, store: Store) -> None:
        if split not in SPLITS:
            raise UserError(f"No split is named {split!r}. {suggest(split, SPLITS)}")
        self._arguments = (dataset := store.dataset(name)).name, split, store
        declared = [stage for stage, record in dataset.stages.items() if record.declared.columns]
        optional = [stage for stage in ("features", "vectors") if stage in dataset.stages]
        records = dataset.require(["questions", "split", *optional, *declared], "open_dataset")
        corpus = store.corpus(records, dataset.skip_missing)
        settings = resolve(dataset.task, dataset.train).answers
        self.answers = settings.vocabulary(corpus.questions.take(corpus.rows("train")))
        self.words, self.word_vectors, _ = choose_words(corpus, corpus.rows("train"))
        self.region_width = corpus.features.width if corpus.features else 0
        rows, images = corpus.rows(split), ImageSource(corpus.features, fixed_shape=True)
        targets = settings.encode(corpus.questions.take(rows), self.answers)
        self._examples = TrainingExamples(corpus, rows, self.words, targets, len(self.answers), images)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A DataLoader's worker opens the files again, where pickling would copy all the features."""
        return type(self), self._arguments

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        batch = self._examples.batch(np.array([index]), torch.device("cpu"))
        values: dict[str, Any] = vars(batch.images) | {
            "tokens": batch.questions.tokens,
            "question_id": batch.questions.ids,
        }
        values |= {"image_row": batch.image_ids, "targets": batch.targets, "answer": batch.answer}
        for name, one in batch.columns.items():
            values |= {name: one.text, f"{name}_tokens": one.tokens} if isinstance(one, Texts) else {name: one}
        item = {name: one[0] for name, one in values.items()} | {"question": self._examples.questions.question[index]}
        return item | {short: item[name] for name, short in _SHORT_NAMES.items() if name in item}


def open_dataset(name: str | None = None, split: str = "train", store: str | Path | None = None) -> QuestionDataset:
    """A split of a dataset, with its stages' columns. The vocabularies are those of train, whichever split it is."""
    return QuestionDataset(name, split, Store(store))


class _Wrapped(Model):
    def __init__(self, function: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, images: Images, questions: Texts) -> Output:
        return Output(self.function(images.regions, images.boxes, images.mask, questions.tokens))


def ddg_loss(model: Callable[..., Any], batch: Mapping[str, Any], epoch: int, **settings: Any) -> Losses:
    """DDG's weighted losses in an epoch, counting from 1; a step minimises their sum.

    `model` is a `Model`, or anything that takes `regions, boxes, mask, tokens` and returns logits. `batch` is a
    DataLoader's batch of `open_dataset`. `settings` are DDG's keys of `[train]`, such as `k` and `positive_epochs`.
    """
    parsed = parse_settings(settings, DdgSettings, "ddg_loss")
    if NEED_POSITIVES & parsed.weights(epoch).keys() and not {"paraphrase_tokens", "ranking"} <= batch.keys():
        raise UserError("DDG needs a batch of train or val, from a dataset with the paraphrases and regions stages.")
    backbone = model if isinstance(model, Model) else _Wrapped(model)
    positives = batch.get("paraphrase_tokens")
    if (several := batch.get("paraphrases.paraphrases_tokens")) is not None and several.shape[1] > 1:
        drawn = torch.multinomial(several.any(dim=2).float(), 1)[:, 0]
        positives = several[torch.arange(len(drawn), device=drawn.device), drawn]
    whole = Batch(
        Images(batch["regions"], batch["boxes"], batch["mask"]),
        Texts(batch["tokens"]),
        image_ids=batch["image_row"],
        targets=batch["targets"],
        answer=batch["answer"],
        paraphrases=None if positives is None else Texts(positives),
        ranking=batch.get("ranking"),
    )
    return Ddg(parsed, backbone)(backbone, whole, epoch)
