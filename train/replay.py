"""A whole step as one CUDA graph. A GPU does a step's several hundred kernels faster than Python can launch them."""

from collections.abc import Callable

import torch

from unprior.train.collate import Tensors
from unprior.train.models.base import Losses

_WARM_UP = 2  # ordinary steps, in which the optimiser and the libraries set themselves up


class Replayed:
    """Calls `step` a few times, then records it. From then on, only batches of another shape reach Python."""

    def __init__(self, step: Callable[[Tensors], Losses]) -> None:
        self._step, self._calls = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self._inputs: Tensors = {}
        self._losses: Losses = {}

    def __call__(self, tensors: Tensors) -> Losses:
        """The losses hold until the next call."""
        self._calls += 1
        if self._calls <= _WARM_UP:
            self._inputs = tensors
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                losses = self._step(tensors)
            self._stream.synchronize()
            return losses
        if any(one.shape != self._inputs[name].shape for name, one in tensors.items()):
            return self._step(tensors)
        for name, one in tensors.items():
            if torch.is_tensor(one):
                self._inputs[name].copy_(one)
        if not self._losses:
            # Another thread is gathering the next batch meanwhile, which the default mode would forbid.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._losses = self._step(self._inputs)
        self._graph.replay()
        return self._losses
