"""A model with its vocabularies: saved, loaded, and asked."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import pad

from unprior.eval.predictions import Predictions
from unprior.store.card import CARD_FILE, Card, Sizes, read_card
from unprior.store.features import Features
from unprior.train.batches import Images, Texts
from unprior.train.catalogue import component
from unprior.train.devices import choose_device, choose_dtype
from unprior.train.examples import Examples
from unprior.train.methods.base import Head
from unprior.train.models.base import Model, Output
from unprior.userio.errors import Damaged, UserError, examples
from unprior.userio.files import replacing, write_json
from unprior.userio.settings import Table, parse_settings

WEIGHTS_FILE = "weights.safetensors"
TOP_ANSWERS = 5
_HEAD = "method/"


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


def tensor_checksum(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data).hexdigest()


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise Damaged(f"{path} is damaged: {error}.") from None


class Predictor:
    def __init__(self, card: Card, device: str = "auto", precision: str = "float32") -> None:
        """A model with fresh weights, drawn from the card's seed."""
        chosen = component(card.task, "model", card.model)
        self.card, self.device = card, choose_device(device)
        self.dtype = choose_dtype(precision, self.device)
        settings = parse_settings(card.settings, chosen.settings, "train")
        self.reads = settings.reads(1)
        torch.manual_seed(card.seed)
        self.model: Model = chosen.load()(settings, card.sizes)
        self.model.to(self.device)
        self.head: Head | None = None
        if card.head:
            self.add_head(card.head, card.sizes)

    def add_head(self, head: tuple[str, Table], sizes: Sizes) -> Head:
        method = component(self.card.task, "method", head[0])
        self.card = msgspec.structs.replace(self.card, head=head, sizes=sizes)
        self.head = method.load().head_kind(parse_settings(head[1], method.settings, "train"), sizes).to(self.device)
        return self.head

    @classmethod
    def load(cls, folder: Path, device: str = "auto") -> Self:
        """The trained model of a run, or of a `teacher` artifact."""
        with torch.random.fork_rng(devices=[]):  # the caller's own random numbers go on as they were
            predictor = cls(read_card(folder), device)
        if changed := dict(predictor.card.frozen.items() - predictor.frozen().items()):
            raise UserError(
                f"{folder} was trained with other frozen weights than the model now has: {examples(changed)}"
            )
        try:
            predictor.restore(load_tensors(folder / WEIGHTS_FILE))
        except RuntimeError as error:
            raise UserError(f"{folder} does not fit the code of {predictor.card.model} as it is now. {error}") from None
        return predictor

    def frozen(self) -> dict[str, str]:
        """The checksum of each weight that is not trained."""
        return {
            name: tensor_checksum(weight)
            for name, weight in self.model.named_parameters(remove_duplicate=False)
            if not weight.requires_grad
        }

    def weights(self) -> dict[str, Tensor]:
        """All that is saved."""
        own = {name: one for name, one in self.model.state_dict().items() if name not in self.card.frozen}
        return own | (self.head.state_dict(prefix=_HEAD) if self.head else {})

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        own, weights = self.model.state_dict(), dict(weights)
        if self.head:
            self.head.load_state_dict({name: weights.pop(_HEAD + name) for name in self.head.state_dict()})
        self.model.load_state_dict({name: own[name] for name in self.card.frozen} | weights)

    def save(self, folder: Path) -> None:
        write_json(folder / CARD_FILE, self.card)
        save_tensors(folder / WEIGHTS_FILE, self.weights())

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
            output = self.model.eval()(images, questions)
            return self.head.eval()(output, images) if self.head else output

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
