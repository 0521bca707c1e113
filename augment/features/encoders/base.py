"""What every encoder of photos provides."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unprior.augment.batching import BatchSize, chunks, on_each_core
from unprior.augment.features.layouts.base import Raw
from unprior.train.devices import choose_device

if TYPE_CHECKING:
    from PIL.Image import Image


class Resized(NamedTuple):
    pixels: np.ndarray
    size: tuple[int, int]
    """The photo's own width and height."""


class PhotoEncoder:
    def __init__(self, device: str, cpu_batch: int = 1) -> None:
        self._device = choose_device(device)
        self._batch = BatchSize(cpu_batch if self._device.type == "cpu" else 32)

    def resized(self, photo: "Image") -> Resized:
        raise NotImplementedError

    def _detect(self, photos: Sequence[Resized]) -> list[Raw]:
        """The regions of photos of one shape."""
        raise NotImplementedError

    def _pixels(self, photos: Sequence[Resized], mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self._device)
        scaled = (pixels / 255 - torch.tensor(mean, device=self._device)) / torch.tensor(deviation, device=self._device)
        return scaled.permute(0, 3, 1, 2)

    def detect(self, photos: Sequence[Resized], advance: Callable[[int], None] = lambda _: None) -> list[Raw]:
        """A batch holds photos of one shape: padding would make a photo's features depend on its neighbours."""
        alike = defaultdict(list)
        for row, photo in enumerate(photos):
            alike[photo.pixels.shape].append(row)
        found: dict[int, Raw] = {}

        def of_rows(rows: Sequence[int]) -> None:
            found.update(zip(rows, self._detect([photos[row] for row in rows]), strict=True))
            advance(len(rows))

        def of_the_rest(size: int) -> None:
            batches = [
                part for rows in alike.values() for part in chunks([one for one in rows if one not in found], size)
            ]
            list((on_each_core if self._device.type == "cpu" else map)(of_rows, batches))

        self._batch.call(of_the_rest)
        return [found[row] for row in range(len(photos))]
