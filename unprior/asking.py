"""Asking a trained model about a photo, or about an image of its dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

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
from unprior.train.plugins import admit
from unprior.train.predictor import TOP_ANSWERS, Predictor
from unprior.train.vocabulary import encode
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples

if TYPE_CHECKING:
    from unprior.augment.features.encoders.base import PhotoEncoder
    from unprior.augment.hub import ModelFiles
    from unprior.augment.text.encoder import SentenceEncoder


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
        admit(model)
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

    def _columns(self, question: str) -> dict[str, Column]:
        """What the model reads of a question that no stage has seen."""
        makers: dict[str, Callable[[], Column]] = {
            "questions": lambda: Column(KINDS["text"], texts([question])),
            "sentences": lambda: Column(KINDS["vector"], self._encoder([question]).astype(np.float16)),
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

    def predict(self, image: Any, question: str) -> Answer:
        """`image` is a photo's path, a PIL image, or the id of an image of the run's dataset."""
        if not isinstance(question, str):
            raise UserError(f"The question is a {type(question).__name__}, not text.")
        with self._store.in_use():
            card, regions = self.predictor.card, self._regions(image)
        boxes = (regions.boxes / np.tile(np.maximum(regions.size, 1), 2)).clip(0, 1)

        def batch(values: Any, kind: torch.dtype = torch.float32) -> torch.Tensor:
            return torch.tensor(np.array(values), dtype=kind, device=self.predictor.device)[None]

        columns = self._columns(question)
        tensors = sent(staged(column_arrays(columns, card.words), self.predictor.device), self.predictor.device)
        tokens, ids = batch(encode([question], card.words)[0], torch.long), batch(0, torch.long)
        output = self.predictor.output(
            Images(batch(regions.features), batch(boxes), batch([True] * len(boxes), torch.bool)),
            Texts(tokens, ids, columns=batched(tensors, columns)),
        )
        shares, best = output.logits[0].softmax(dim=0).topk(min(TOP_ANSWERS, len(card.answers)))
        top = [(card.answers[index], share) for index, share in zip(best.tolist(), shares.tolist(), strict=True)]
        return Answer(
            top[0][0],
            top if output.value is None else [],
            None if output.value is None else output.value.item(),
            boxes.tolist() if all(regions.size) else [],
            [] if output.region_scores is None else output.region_scores[0].tolist(),
            regions.size,
            [
                word
                for word in tokenise(question)
                if word not in card.words and ("vectors" in self.record.stages or not columns)
            ],
        )


def load_run(
    folder: str | Path, store: str | Path | None = None, model: str | None = None, device: str = "auto"
) -> Run:
    """A trained run. If its model is a `module:Name`, name that again as `model`: a run imports no code by itself."""
    return Run(Path(folder), Store(store), model, device)
