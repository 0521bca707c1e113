"""Asking a trained model about a photo, or about an image of its dataset."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from unprior.eval.text import tokenise
from unprior.store.columns import KINDS, Column
from unprior.store.features import Features, Regions
from unprior.store.images import find_image, is_photo
from unprior.store.runs import read_finished_run
from unprior.store.store import Store
from unprior.store.tables import texts
from unprior.train.batches import Images, Texts
from unprior.train.examples import batched, column_arrays
from unprior.train.gathering import sent, staged
from unprior.train.plugins import import_plugin
from unprior.train.predictor import TOP_ANSWERS, Predictor
from unprior.train.vocabulary import encode
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples

if TYPE_CHECKING:
    from unprior.augment.features.encoders.base import PhotoEncoder
    from unprior.augment.hub import ModelFiles
    from unprior.augment.text.encoder import SentenceEncoder

_BATCH = 64


@dataclass(frozen=True)
class Answer:
    answer: str
    top: list[tuple[str, float]]
    """The five best answers with their probabilities; empty for a regressor."""
    count: float | None
    """A regressor's raw output."""
    boxes: list[list[float]]
    """Each region's x1, y1, x2, y2, from 0 to 1."""
    scores: list[float]
    """How much each region was used; empty for a model that does not say."""
    size: tuple[int, int]
    unknown_words: list[str]


class Run:
    def __init__(self, folder: Path, store: Store, model: str | None, device: str) -> None:
        import_plugin(model)
        self.folder, self._store, self._device = folder, store, device
        self.record = read_finished_run(folder)
        self.predictor = Predictor.load(folder, device)

    def _pretrained(self, stage: str, key: str) -> "ModelFiles":
        """The model that a stage used, at the revision that it used."""
        from unprior.augment.hub import ModelFiles

        record = self.record.stages[stage]
        name, revision = record.statistics[key], record.origin.settings[key]
        if Path(name).is_absolute() and (not Path(name).is_dir() or ModelFiles.named(name).revision != revision):
            raise UserError(f"{self.folder} needs the {key} that was in {name}, and it is not there as it was.")
        return ModelFiles(name, revision, is_local=Path(name).is_absolute())

    @cached_property
    def _photo_encoder(self) -> "PhotoEncoder":
        from unprior.augment.features.encoders.choice import open_encoder
        from unprior.augment.features.settings import FeatureSettings

        used = self.record.stages["features"].origin.settings
        own = {key: used[key] for key in ("size", "regions", "grid", "precision") if key in used}
        model = self._pretrained("features", "encoder" if "encoder" in used else "detector")
        return open_encoder(model, FeatureSettings(device=self._device, **own))

    @cached_property
    def _encoder(self) -> "SentenceEncoder":
        from unprior.augment.text.encoder import SentenceEncoder

        return SentenceEncoder(self._pretrained("sentences", "encoder"), self._device)

    @cached_property
    def _features(self) -> Features:
        return Features(self._store.open(self.record.stages["features"]))

    def _extracted(self, photo: Any) -> Regions:
        if "photos" not in self.record.stages["features"].origin.settings:
            raise UserError(
                f"{self.folder} was trained on imported features. The detector that made them is not part of unprior, "
                "and another's would mean nothing to this model, so it cannot take a new photo.\n"
                "Name an image id of its dataset (see `unprior show`), or train on [features] photos."
            )
        from unprior.augment.features.photos import open_photo, upright_rgb

        opened = open_photo(Member(photo)) if isinstance(photo, Path) else upright_rgb(photo)
        (raw,) = self._photo_encoder.detect([self._photo_encoder.resized(opened)])
        assert raw.boxes is not None
        return Regions("", opened.size, raw.boxes, raw.features.astype(np.float16))  # as the store would hold them

    def _regions(self, image: Any) -> Regions:
        if not self.predictor.card.sizes.region_width:
            return Regions("", (0, 0), np.empty((0, 4)), np.empty((0, 0)))
        if not isinstance(image, str | int | np.integer | Path):
            if not hasattr(image, "getexif"):
                raise UserError(
                    f"The image is a {type(image).__name__}. Give a photo's path, a PIL image or an image id."
                )
            return self._extracted(image)
        if Path(str(image)).is_file():
            return self._extracted(Path(str(image)))
        if (row := find_image(str(image), self._features.ids, self._features.bare)) < 0:
            what = "is no file, and" * is_photo(str(image)) or "is"
            raise UserError(
                f"{image} {what} no image of the run's dataset. Its ids look like: {examples(self._features.ids, 3)}"
            )
        return self._features.image(row)

    def columns(self, questions: Sequence[str]) -> dict[str, Column]:
        """What the model reads of questions that no stage has seen."""
        makers: dict[str, Callable[[], Column]] = {
            "questions": lambda: Column(KINDS["text"], texts(questions)),
            "sentences": lambda: Column(KINDS["vector"], self._encoder(questions).astype(np.float16)),
        }
        found = {}
        for stage in (name.partition(".")[0] for name in self.predictor.reads):
            if (declared := self.record.stages[stage].declared).columns and not declared.training_only:
                if stage not in makers:
                    raise UserError(
                        f"The model reads the stage {stage}, so new questions need `augment`, then `eval --dataset`."
                    )
                found[f"{stage}.{next(iter(declared.columns))}"] = makers[stage]()
        return found

    def predict(self, image: Any, question: Any) -> Any:
        """`image` is a photo's path, a PIL image, or the id of an image of the run's dataset. Returns an `Answer`.

        A list of questions gives a list of answers. It takes a list of as many images, or one image for all.
        """
        if not isinstance(question, list | tuple):
            return self.predict([image], [question])[0]
        images = list(image) if isinstance(image, list | tuple) else [image] * len(question)
        if len(images) != len(question):
            raise UserError(f"There are {len(images):,} images for {len(question):,} questions.")
        if wrong := [one for one in question if not isinstance(one, str)]:
            raise UserError(f"The question is a {type(wrong[0]).__name__}, not text.")
        answers = []
        for start in range(0, len(images), _BATCH):
            part = images[start : start + _BATCH]
            with self._store.in_use():
                regions = {key: self._regions(one) for key, one in {id(one): one for one in part}.items()}
            answers += self._answers([regions[id(one)] for one in part], question[start : start + _BATCH])
        return answers

    def _answers(self, images: Sequence[Regions], questions: Sequence[str]) -> list[Answer]:
        card, device = self.predictor.card, self.predictor.device
        boxes = [(one.boxes / np.tile(np.maximum(one.size, 1), 2)).clip(0, 1) for one in images]

        def batch(values: Iterable[Any], kind: torch.dtype = torch.float32) -> torch.Tensor:
            return pad_sequence([torch.tensor(np.array(one), dtype=kind) for one in values], batch_first=True).to(
                device
            )

        columns = self.columns(questions)
        tensors = sent(staged(column_arrays(columns, card.words), device), device)
        tokens, mask = (
            batch(encode(questions, card.words), torch.long),
            batch((np.ones(len(one)) for one in boxes), torch.bool),
        )
        output = self.predictor.output(
            Images(batch(one.features for one in images), batch(boxes), mask),
            Texts(tokens, torch.zeros_like(tokens[:, 0]), columns=batched(tensors, columns)),
        )
        shares, best = output.logits.softmax(dim=1).topk(min(TOP_ANSWERS, len(card.answers)))
        reads_words, answers = "vectors" in self.record.stages or not columns, []
        for row, (image, question) in enumerate(zip(images, questions, strict=True)):
            top = [
                (card.answers[one], share) for one, share in zip(best[row].tolist(), shares[row].tolist(), strict=True)
            ]
            answers.append(
                Answer(
                    top[0][0],
                    top if output.value is None else [],
                    None if output.value is None else output.value[row].item(),
                    boxes[row].tolist() if all(image.size) else [],
                    [] if output.region_scores is None else output.region_scores[row, : len(boxes[row])].tolist(),
                    image.size,
                    [word for word in tokenise(question) if word not in card.words and reads_words],
                )
            )
        return answers


def load_run(
    folder: str | Path, store: str | Path | None = None, model: str | None = None, device: str = "auto"
) -> Run:
    """A trained run. If its model is a `module:Name`, name that again as `model`: a run imports no code by itself."""
    return Run(Path(folder), Store(store), model, device)
