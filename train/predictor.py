"""A model with its vocabularies: saved, loaded, and asked."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import pad

from unprior.eval.predictions import Predictions
from unprior.store.card import CARD_FILE, Card, read_card
from unprior.store.errors import UserError
from unprior.store.features import Features
from unprior.store.files import replacing, write_json
from unprior.store.settings import parse_settings
from unprior.train.batches import Images, Texts
from unprior.train.catalogue import component
from unprior.train.devices import choose_device, choose_dtype
from unprior.train.examples import Examples
from unprior.train.models.base import Model, Output

WEIGHTS_FILE = "weights.safetensors"
TOP_ANSWERS = 5


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, temporary)
        except SafetensorError as error:  # which wraps the system's error, such as a full disk
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None
            raise
        temporary.chmod(mode)  # safetensors leaves a file that only its owner can read


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


class Predictor:
    def __init__(self, card: Card, device: str = "auto", precision: str = "float32") -> None:
        """A model with fresh weights."""
        chosen = component(card.task, "model", card.model)
        self.card, self.device = card, choose_device(device)
        self.dtype = choose_dtype(precision, self.device)
        self.model: Model = chosen.load()(parse_settings(card.settings, chosen.settings, "train"), card.sizes)
        self.model.to(self.device)

    @classmethod
    def load(cls, folder: Path, device: str = "auto") -> Self:
        """The trained model of a run, or of a `teacher` artifact."""
        predictor = cls(read_card(folder), device)
        predictor.model.load_state_dict(load_tensors(folder / WEIGHTS_FILE))
        return predictor

    def save(self, folder: Path) -> None:
        write_json(folder / CARD_FILE, self.card)
        save_tensors(folder / WEIGHTS_FILE, self.model.state_dict())

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def check(self, features: Features | None) -> None:
        """Raise if the model cannot work on those features."""
        if features and (width := self.card.sizes.region_width):
            if features.width != width:
                raise UserError(f"The model was trained on features {width} wide, and these are {features.width} wide.")
            if self.model.needs_boxes and not features.has_boxes:
                raise UserError(
                    f"{self.card.model} needs boxes, and these features were imported from a layout that has none. "
                    "Import a layout with boxes, or extract features from the photos."
                )

    @torch.no_grad()
    def output(self, images: Images, questions: Texts) -> Output:
        with self.autocast():
            return self.model.eval()(images, questions)

    def predict(
        self, examples: Examples, batch_size: int = 256, advance: Callable[[int], None] = lambda _: None
    ) -> Predictions:
        """The results stay on the device until the end, so that the host does not wait for each batch."""
        self.check(features := examples.features)
        most_regions = int(features.counts.max()) if features else 0
        batches = np.split(np.arange(len(examples)), range(batch_size, len(examples), batch_size))
        parts: dict[str, list[Tensor]] = defaultdict(list)
        for images, questions in examples.stream_inputs(batches, self.device):
            output = self.output(images, questions)
            logits = output.logits.float()
            best = logits.topk(min(TOP_ANSWERS, logits.shape[1]), dim=1).indices
            parts["top"].append(best.int())
            parts["probability"].append(logits.softmax(dim=1).gather(1, best))
            if (scores := output.region_scores) is not None:
                parts["region_scores"].append(pad(scores.float(), (0, most_regions - scores.shape[1])))
            if output.value is not None:
                parts["value"].append(output.value.float())
            advance(len(logits))
        joined = {name: torch.cat(tensors).cpu().numpy() for name, tensors in parts.items()}
        return Predictions(examples.questions.question_id, **joined)
