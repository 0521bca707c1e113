"""Gathering images from the memory-mapped features, and moving arrays to the device ahead of the step."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from unprior.store.features import Features
from unprior.train.batches import Images

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Any]
"""Tensors; text stays on the host, in its arrays."""
T = TypeVar("T")
R = TypeVar("R")

_BATCHES_AHEAD = 2
_ROOM_FOR_THE_STEP = 8 << 30
_ROWS_IN_A_COPY = 1 << 15


def staged(arrays: Arrays, device: torch.device) -> Tensors:
    """Host tensors; for a GPU, in pinned memory, from which a copy does not make the host wait."""
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items() if values.dtype != object}
    if device.type == "cuda":
        with torch.cuda.device(device):  # a new thread would otherwise open the first GPU too
            tensors = {name: one.pin_memory() for name, one in tensors.items()}
    return arrays | tensors


def sent(tensors: Tensors, device: torch.device) -> Tensors:
    return {name: one.to(device, non_blocking=True) if torch.is_tensor(one) else one for name, one in tensors.items()}


def ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in a thread that keeps a few results ready."""
    with ThreadPoolExecutor(1) as pool:
        ready: deque[Future[R]] = deque()
        for item in items:
            ready.append(pool.submit(function, item))
            if len(ready) > _BATCHES_AHEAD:
                yield ready.popleft().result()
        while ready:
            yield ready.popleft().result()


class ImageSource:
    """Batches of images: `gather` works on the host, and `assemble` on the device."""

    def __init__(self, features: Features | None, fixed_shape: bool = False) -> None:
        """A batch is padded to the most regions among its images or, with `fixed_shape`, among all images."""
        self.features, self._fixed_shape = features, fixed_shape
        self._is_ragged = features is not None and features.counts.min() != features.counts.max()
        self._resident: Tensor | None = None

    def keep_on(self, device: torch.device) -> bool:
        """Copy all the features to the device, if they fit beside a step. Returns whether they did."""
        if self.features is None:
            return False
        values = self.features.features
        if device.type == "cuda" and values.nbytes + _ROOM_FOR_THE_STEP > torch.cuda.mem_get_info(device)[0]:
            return False
        self._resident = torch.empty(values.shape, dtype=torch.float16, device=device)
        for start in range(0, len(values), _ROWS_IN_A_COPY):
            self._resident[start : start + _ROWS_IN_A_COPY] = torch.tensor(values[start : start + _ROWS_IN_A_COPY])
        return True

    def gather(self, rows: np.ndarray) -> Arrays:
        if (features := self.features) is None:
            empty = np.empty((len(rows), 0, 4), dtype=np.float32)
            return {"regions": empty[..., :0], "boxes": empty, "mask": np.empty((len(rows), 0), dtype=bool)}
        counts = features.counts[rows]
        steps = np.arange((features.counts if self._fixed_shape else counts).max())
        mask = steps < counts[:, None]
        positions = features.offsets[rows, None] + steps * mask
        sizes = np.tile(features.sizes[rows].clip(min=1), 2)[:, None].astype(np.float32)
        arrays = {"mask": mask, "boxes": (features.boxes.take(positions, axis=0) / sizes).clip(0, 1) * mask[..., None]}
        if self._resident is None:
            return arrays | {"regions": features.features.take(positions, axis=0)}
        return arrays | {"positions": positions}

    def assemble(self, tensors: Tensors) -> Images:
        """float16 crosses to the device, and is widened there."""
        regions = tensors["regions"] if self._resident is None else self._resident[tensors["positions"]]
        regions = regions.float()
        if self._is_ragged:
            regions *= tensors["mask"][..., None]
        return Images(regions, tensors["boxes"], tensors["mask"])
