"""One optimiser step: precision, compilation, the sum of gradients over processes, and clipping.

Nothing here reads a value from the device, so the host never waits for a GPU.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from unprior.train.batches import Batch, Images, Texts
from unprior.train.methods.base import Method
from unprior.train.models.base import Losses, Model, Output, View
from unprior.train.predictor import Predictor
from unprior.train.processes import Processes
from unprior.train.settings import LoopSettings


class Compiled(Model):
    """A model whose passes are compiled. The method stays in Python, where it is free to look at the epoch."""

    def __init__(self, model: Model, cuda_graphs: bool) -> None:
        super().__init__()
        self.model = model
        mode = "reduce-overhead" if cuda_graphs else None
        self._forward = torch.compile(model.forward, dynamic=False, mode=mode)
        self._forward_views = torch.compile(model.forward_views, dynamic=False, mode=mode)

    def __getattr__(self, name: str) -> Any:
        model = super().__getattr__("model")
        return model if name == "model" else getattr(model, name)

    def forward(self, images: Images, questions: Texts) -> Output:
        return self._forward(images, questions)

    def forward_views(self, images: Images, questions: Texts, views: Sequence[View]) -> list[Output]:
        return self._forward_views(images, questions, views)

    def losses(self, output: Output, batch: Batch) -> Losses:
        return self.model.losses(output, batch)


class Step:
    def __init__(
        self, predictor: Predictor, method: Method, settings: LoopSettings, processes: Processes | None = None
    ) -> None:
        self._predictor, self._method, self._settings = predictor, method, settings
        self._processes = processes or Processes()
        self.trained = nn.ModuleDict({"model": predictor.model, "method": method})
        self._parameters = list(self.trained.parameters())
        self.optimiser = torch.optim.Adam([{"params": self._parameters}], fused=True)  # a model may have none
        self.scaler = torch.amp.GradScaler(predictor.device.type, enabled=predictor.dtype == torch.float16)
        self._model = Compiled(predictor.model, settings.compiles == "graphs") if settings.compiles else predictor.model

    def start_epoch(self, epoch: int) -> None:
        self.trained.train()
        for group in self.optimiser.param_groups:
            group["lr"] = self._settings.learning_rate(epoch)

    def __call__(self, batch: Batch, epoch: int, share: float = 1.0) -> Losses:
        """`share` is this process's part of the whole batch. Returns its part of each loss."""
        self.optimiser.zero_grad()
        if self._settings.compiles == "graphs":
            torch.compiler.cudagraph_mark_step_begin()
        with self._predictor.autocast():
            losses = self._method(self._model, batch, epoch)
        values = torch.stack([loss.float() for loss in losses.values()]) * share
        if values.requires_grad:
            self.scaler.scale(values.sum()).backward()
            self._processes.add_up(one.grad for one in self._parameters if one.grad is not None)
            self.scaler.unscale_(self.optimiser)
            if self._settings.clip:
                nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
            self.scaler.step(self.optimiser)
            self.scaler.update()
        return dict(zip(losses, values.detach(), strict=True))
