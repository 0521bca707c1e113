"""For a training loop of one's own: a PyTorch dataset, DDG's loss, and paraphrases."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from unprior.store.corpus import Corpus
from unprior.store.errors import UserError, suggest
from unprior.store.questions import SPLITS
from unprior.store.settings import parse_settings
from unprior.store.store import Store
from unprior.train.batches import Batch, Images, Texts
from unprior.train.config import resolve
from unprior.train.examples import TrainingExamples
from unprior.train.gathering import ImageSource
from unprior.train.methods.ddg import Ddg
from unprior.train.methods.settings import DdgSettings
from unprior.train.models.base import Losses, Model, Output
from unprior.train.vocabulary import choose_words

if TYPE_CHECKING:
    from unprior.augment.paraphrases import Paraphrase

_POSITIVES = ("paraphrases", "regions")


class QuestionDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """One split. Items are dictionaries of tensors with fixed shapes, so a plain DataLoader batches them."""

    def __init__(self, name: str | None, split: str, store: Store) -> None:
        if split not in SPLITS:
            raise UserError(f"No split is named {split!r}. {suggest(split, SPLITS)}")
        self._arguments = (dataset := store.dataset(name)).name, split, store
        optional = [stage for stage in ("features", "vectors", "sentences", *_POSITIVES) if stage in dataset.stages]
        records = dataset.require(["questions", "split", *optional], "open_dataset")
        corpus = Corpus({stage: store.open(record) for stage, record in records.items()}, dataset.skip_missing)
        settings = resolve(dataset.task, dataset.train).answers
        self.answers = settings.vocabulary(corpus.questions.take(corpus.rows("train")))
        self.words, self.word_vectors, _ = choose_words(corpus, corpus.rows("train"))
        self.region_width = corpus.features.width if corpus.features else 0
        if split == "test":
            corpus.artifacts = {stage: one for stage, one in corpus.artifacts.items() if stage not in _POSITIVES}
        rows, images = corpus.rows(split), ImageSource(corpus.features, fixed_shape=True)
        targets = settings.encode(corpus.questions.take(rows), self.answers)
        self._examples = TrainingExamples(corpus, rows, self.words, targets, len(self.answers), images)
        self._paraphrases = (
            corpus.column("paraphrases", "paraphrase", rows) if "paraphrases" in corpus.artifacts else None
        )

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A DataLoader's worker opens the files again, where pickling would copy all the features."""
        return type(self), self._arguments

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        batch = self._examples.batch(np.array([index]), torch.device("cpu"))
        tensors = vars(batch.images) | {"tokens": batch.questions.tokens, "sentence": batch.questions.vectors}
        tensors |= {"question_id": batch.questions.ids, "image_row": batch.image_ids}
        tensors |= {"targets": batch.targets, "answer": batch.answer, "ranking": batch.ranking}
        tensors |= {"paraphrase_tokens": batch.paraphrases and batch.paraphrases.tokens}
        item = {name: tensor[0] for name, tensor in tensors.items() if tensor is not None}
        item["question"] = self._examples.questions.question[index]
        return item if self._paraphrases is None else item | {"paraphrase": self._paraphrases[index]}


def open_dataset(name: str | None = None, split: str = "train", store: str | Path | None = None) -> QuestionDataset:
    """A split of a dataset, with its positives. The vocabularies are those of train, whichever split it is."""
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
    if parsed.reads(max(epoch, 1)) and not {"paraphrase_tokens", "ranking"} <= batch.keys():
        raise UserError("DDG needs a batch of train or val, from a dataset with the paraphrases and regions stages.")
    backbone = model if isinstance(model, Model) else _Wrapped(model)
    whole = Batch(
        Images(batch["regions"], batch["boxes"], batch["mask"]),
        Texts(batch["tokens"]),
        image_ids=batch["image_row"],
        targets=batch["targets"],
        answer=batch["answer"],
        paraphrases=Texts(batch["paraphrase_tokens"]) if "paraphrase_tokens" in batch else None,
        ranking=batch.get("ranking"),
    )
    return Ddg(parsed, backbone)(backbone, whole, epoch)


def paraphrase(
    questions: Sequence[str], models: str | dict[str, str] = "marian", store: str | Path | None = None, **settings: Any
) -> list["Paraphrase"]:
    """Each question's `text`, `route` and `similarity`. `settings` are keys of `[paraphrases]`.

    The store only keeps the converted translation models.
    """
    from unprior.augment.encoder import SentenceEncoder
    from unprior.augment.hub import Pretrained
    from unprior.augment.paraphrases import Paraphraser, ParaphraseSettings, unchanged
    from unprior.augment.paraphrasing.lexicons import open_lexicon
    from unprior.augment.translations import BackTranslator, TranslationSettings
    from unprior.eval.text import words

    if isinstance(questions, str):
        raise UserError("paraphrase takes a list of questions, not one text.")
    choosing = parse_settings(settings, ParaphraseSettings, "paraphrases")
    translating = parse_settings({"models": models, "device": choosing.device}, TranslationSettings, "translations")
    found = {direction: Pretrained.named(name) for direction, name in translating.model_names.items()}
    encoder = SentenceEncoder(Pretrained.named(choosing.encoder), choosing.device)
    choose = Paraphraser(choosing, open_lexicon(choosing.synonyms), encoder)
    distinct = sorted(text for text in set(questions) if words(text))
    chosen, _ = choose(
        dict(zip(distinct, BackTranslator(translating, found, Store(store).cache)(distinct), strict=True))
    )
    return [chosen.get(text) or unchanged(text) for text in questions]
