"""One optimiser step: precision, compilation, accumulation over batches and processes, and clipping.

Nothing here reads a value from the device, so the host never waits for a GPU.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from unprior.train.batches import Batch, Images, Texts
from unprior.train.examples import TrainingExamples
from unprior.train.memory import reuse_freed_memory
from unprior.train.methods.base import Method
from unprior.train.models.base import Losses, Model, Output, View
from unprior.train.predictor import Predictor
from unprior.train.processes import Processes
from unprior.train.replay import Replayed
from unprior.train.settings import LoopSettings


class Compiled(Model):
    """A model whose passes are compiled. The method stays in Python, where it is free to look at the epoch."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self._forward = torch.compile(model.forward, dynamic=False)
        self._forward_views = torch.compile(model.forward_views, dynamic=False)

    def __getattr__(self, name: str) -> Any:
        model = super().__getattr__("model")
        return model if name == "model" else getattr(model, name)

    def forward(self, images: Images, questions: Texts) -> Output:
        return self._forward(images, questions)

    def forward_views(self, images: Images, questions: Texts, views: Sequence[View]) -> list[Output]:
        return self._forward_views(images, questions, views)

    def losses(self, output: Output, batch: Batch) -> Losses:
        return self.model.losses(output, batch)


class Objective(nn.ModuleDict):
    """All that is trained, as one module whose output is the losses."""

    def __init__(self, model: Model, method: Method, passes: Model) -> None:
        super().__init__({"model": model, "method": method})
        self._losses = partial(method, passes)

    def forward(self, batch: Batch, epoch: int) -> Losses:
        return self._losses(batch, epoch)


def _optimiser(trained: nn.Module, groups: list[dict[str, Any]], settings: LoopSettings) -> torch.optim.Optimizer:
    groups = [{"lr": settings.lr * one.get("lr_factor", 1)} | one | {"params": list(one["params"])} for one in groups]
    grouped = {id(one) for group in groups for one in group["params"]}
    groups.insert(0, {"params": [one for one in trained.parameters() if id(one) not in grouped]})
    kinds: dict[str, Any] = {
        "adam": partial(torch.optim.Adam, fused=True),
        "adamw": partial(torch.optim.AdamW, fused=True),
        "adamax": torch.optim.Adamax,
    }
    return kinds[settings.optimizer](
        groups, lr=settings.lr, weight_decay=settings.weight_decay, capturable=bool(settings.replay)
    )


class Step:
    def __init__(
        self, predictor: Predictor, method: Method, settings: LoopSettings, processes: Processes | None = None
    ) -> None:
        reuse_freed_memory()
        self.predictor, self._settings, model = predictor, settings, predictor.model
        passes = Compiled(model) if settings.compiles else model
        self.trained = Objective(model, method, passes)
        self._parameters = list(self.trained.parameters())
        self.optimiser = _optimiser(self.trained, model.parameter_groups(), settings)
        self._factors = [group["lr"] / settings.lr for group in self.optimiser.param_groups]
        if settings.replay:  # a graph reads the rate from the device
            for group in self.optimiser.param_groups:
                group["lr"] = torch.tensor(group["lr"], device=predictor.device)
        self.scaler = torch.amp.GradScaler(predictor.device.type, enabled=predictor.dtype == torch.float16)
        self._objective: Any = self.trained
        self._processes = processes.size if processes else 1
        if self._processes > 1 and any(one.requires_grad for one in self._parameters):
            # A method's phase may leave parameters out. Only the first process's running statistics are ever used.
            self._objective = DistributedDataParallel(
                self.trained, find_unused_parameters=True, broadcast_buffers=False
            )

    def start_epoch(self, epoch: int) -> None:
        self.trained.train()
        self.set_rate(self._settings.learning_rate(epoch))

    def set_rate(self, rate: float) -> None:
        for group, factor in zip(self.optimiser.param_groups, self._factors, strict=True):
            if self._settings.replay:
                group["lr"].fill_(rate * factor)
            else:
                group["lr"] = rate * factor

    def of_epoch(self, examples: TrainingExamples, epoch: int) -> Callable[..., Losses]:
        """The step as a function of `examples.tensors`, `share` and `is_last`."""
        self.start_epoch(epoch)
        if not self._settings.replay:
            return lambda tensors, *part: self(examples.assemble(tensors), epoch, *part)
        replayed = Replayed(lambda tensors: self(examples.assemble(tensors), epoch))
        return lambda tensors, *_: replayed(tensors)

    def __call__(self, batch: Batch, epoch: int, share: float = 1.0, is_last: bool = True) -> Losses:
        """`share` is this batch's part of the step's samples, which `is_last` ends. Returns its part of each loss."""
        with nullcontext() if is_last else getattr(self._objective, "no_sync", nullcontext)():
            with self.predictor.autocast():
                losses = self._objective(batch, epoch)
            values = torch.stack([loss.float() for loss in losses.values()]) * share
            if values.requires_grad:
                self.scaler.scale(values.sum() * self._processes).backward()  # the processes' gradients are averaged
        if values.requires_grad and is_last:
            self.scaler.unscale_(self.optimiser)
            if self._settings.clip:
                nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
            self.scaler.step(self.optimiser)
            self.scaler.update()
            self.optimiser.zero_grad()
        return dict(zip(losses, values.detach(), strict=True))
