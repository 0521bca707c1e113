"""A model with its vocabularies: saved, loaded, and asked."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from unprior.eval.predictions import Predictions
from unprior.store.errors import UserError
from unprior.store.files import replacing, write_json
from unprior.store.settings import parse_settings
from unprior.train.batches import Examples
from unprior.train.card import CARD_FILE, Card, read_card
from unprior.train.catalogue import TASKS
from unprior.train.devices import choose_device
from unprior.train.models.base import Model

WEIGHTS_FILE = "weights.safetensors"
TOP_ANSWERS = 5


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, temporary)
        temporary.chmod(mode)  # safetensors leaves a file that only its owner can read


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}.") from None


class Predictor:
    def __init__(self, card: Card, device: str = "auto") -> None:
        """A model with fresh weights."""
        component = TASKS[card.task].models[card.model]
        self.card, self.device = card, choose_device(device)
        self.model: Model = component.load()(parse_settings(card.settings, component.settings, "train"), card.sizes)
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

    @torch.no_grad()
    def predict(
        self, examples: Examples, batch_size: int = 256, advance: Callable[[int], None] = lambda _: None
    ) -> Predictions:
        features, width = examples.features, self.card.sizes.region_width
        if width and features and features.width != width:
            raise UserError(f"The model was trained on features {width} wide, and these are {features.width} wide.")
        self.model.eval()
        top = np.zeros((len(examples), min(TOP_ANSWERS, len(self.card.answers))), dtype=np.int32)
        probability = np.zeros(top.shape, dtype=np.float32)
        region_scores = np.zeros((len(examples), features.counts.max() if features else 0), dtype=np.float32)
        values = np.zeros(len(examples), dtype=np.float32)
        has_scores = has_values = False
        for start in range(0, len(examples), batch_size):
            rows = np.arange(start, min(start + batch_size, len(examples)))
            output = self.model(*examples.inputs(rows, self.device))
            best = output.logits.topk(top.shape[1], dim=1).indices
            top[rows] = best.cpu().numpy()
            probability[rows] = output.logits.softmax(dim=1).gather(1, best).cpu().numpy()
            if has_scores := output.region_scores is not None:
                region_scores[rows, : output.region_scores.shape[1]] = output.region_scores.cpu().numpy()
            if has_values := output.value is not None:
                values[rows] = output.value.cpu().numpy()
            advance(len(rows))
        question_ids = examples.questions.question_id
        return Predictions(
            question_ids, top, probability, region_scores if has_scores else None, values if has_values else None
        )
