"""Gathering images from the memory-mapped features, and moving arrays to the device ahead of the step."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from unprior.store.features import Features, Regions
from unprior.train.batches import LabelledRegions
from unprior.train.collate import TOKENS, Arrays, Tensors

T = TypeVar("T")
R = TypeVar("R")

BLANK = -1
"""The row of a blank image: its regions and boxes are zeros, and it has no labels."""

_BATCHES_AHEAD = 2
_ROOM_FOR_THE_STEP = 8 << 30
_ROWS_IN_A_COPY = 1 << 15


def staged(arrays: Arrays, device: torch.device) -> Tensors:
    """Turn arrays into host tensors; for a GPU, in pinned memory, from which a copy does not make the host wait."""
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items() if values.dtype != object}
    if device.type == "cuda":
        with torch.cuda.device(device):  # a new thread would otherwise open the first GPU too
            tensors = {name: tensor.pin_memory() for name, tensor in tensors.items()}
    return arrays | tensors


def sent(tensors: Tensors, device: torch.device) -> Tensors:
    return {
        name: values.to(device, non_blocking=True) if torch.is_tensor(values) else values
        for name, values in tensors.items()
    }


def ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map, in a thread that keeps a few results ready."""
    with ThreadPoolExecutor(1) as pool:
        ready: deque[Future[R]] = deque()
        for item in items:
            ready.append(pool.submit(function, item))
            if len(ready) > _BATCHES_AHEAD:
                yield ready.popleft().result()
        while ready:
            yield ready.popleft().result()


class NewImages:
    """Images that are in no store, laid out as `Features` are."""

    def __init__(self, images: Sequence[Regions], width: int) -> None:
        self.counts = np.array([len(image.features) for image in images], dtype=np.int64)
        self.offsets = np.concatenate([[0], self.counts.cumsum()])
        self.sizes = np.array([image.size for image in images]).reshape(-1, 2)
        self.boxes = np.concatenate([np.empty((0, 4)), *(image.boxes for image in images)], dtype=np.float32)
        self.stored = np.concatenate([np.empty((0, width)), *(image.features for image in images)], dtype=np.float16)


def _spread(key: str, values: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """Put `values` where `is_real` is true, and padding elsewhere."""
    if is_real.all():
        return values.reshape(*is_real.shape, *values.shape[1:])
    padding: object = 0
    if values.dtype == object:
        padding = ""
    elif values.dtype.kind == "i" and not key.endswith(TOKENS):
        padding = -1
    spread = np.full((*is_real.shape, *values.shape[1:]), padding, dtype=values.dtype)
    spread[is_real] = values
    return spread


class ImageSource:
    """Batches of images: `gather` works on the host, and `with_regions` on the device."""

    def __init__(
        self,
        features: Features | NewImages | None,
        fixed_shape: bool = False,
        *,
        of_images: Arrays | None = None,
        of_regions: Arrays | None = None,
        blank_regions: int = 0,
    ) -> None:
        """A batch is padded to the most regions among its images or, with `fixed_shape`, among all images.

        `of_images` and `of_regions` are columns, under their keys. A blank image has `blank_regions`, else the median.
        """
        self.features, self._fixed_shape = features, fixed_shape
        self._of_images, self._of_regions = of_images or {}, of_regions or {}
        self._resident: Tensor | None = None
        self._labels: np.ndarray | None = None
        if isinstance(features, Features) and features.label_vectors.size:
            self._labels = features.labels
            self._label_vectors = pad(torch.from_numpy(features.label_vectors).float(), (0, 0, 0, 1))
        counts = features.counts if features else np.empty(0, dtype=np.int64)
        self._counts = np.append(counts, max(1, blank_regions or median_regions(counts)))  # BLANK is the last row
        self.most_regions = int(self._counts.max()) if features else 0

    def keep_on(self, device: torch.device) -> bool:
        """Copy all the features to the device, if they fit beside a step. Returns whether they did."""
        if self.features is None:
            return False
        values = self.features.stored
        if device.type == "cuda" and values.nbytes + _ROOM_FOR_THE_STEP > torch.cuda.mem_get_info(device)[0]:
            return False
        self._resident = torch.zeros((len(values) + 1, values.shape[1]), dtype=torch.float16, device=device)
        for start in range(0, len(values), _ROWS_IN_A_COPY):  # the last row stays zeros, for the padding
            part = values[start : start + _ROWS_IN_A_COPY]
            self._resident[start : start + len(part)] = torch.tensor(part)
        return True

    def gather(self, rows: np.ndarray, hidden: np.ndarray | None = None) -> Arrays:
        """`hidden`, padded with -1, lists regions of each image that become padding."""
        features = self.features
        if features is None:
            empty = np.empty((len(rows), 0, 4), dtype=np.float32)
            return {"regions": empty[..., :0], "boxes": empty, "mask": np.empty((len(rows), 0), dtype=bool)}
        counts, is_shown = self._counts[rows], rows != BLANK
        mask = np.arange(self.most_regions if self._fixed_shape else max(1, counts.max())) < counts[:, None]
        if hidden is not None:
            mask[np.nonzero(hidden >= 0)[0], hidden[hidden >= 0]] = False
        is_real = mask & is_shown[:, None]
        samples, steps = np.nonzero(is_real)
        positions = features.offsets[rows[samples]] + steps
        sizes = np.tile(features.sizes[rows[samples]].clip(min=1), 2).astype(np.float32)
        values = {"boxes": (features.boxes.take(positions, axis=0) / sizes).clip(0, 1)}
        values |= {key: column[positions] for key, column in self._of_regions.items()}
        if self._labels is not None:
            values["labels"] = self._labels[positions].astype(np.int64)
        if self._resident is None:
            values["regions"] = features.stored.take(positions, axis=0)
        else:
            values["positions"] = positions
        arrays = {key: _spread(key, part, is_real) for key, part in values.items()}
        arrays |= {key: _spread(key, column[rows[is_shown]], is_shown) for key, column in self._of_images.items()}
        return arrays | {"mask": mask}

    def with_regions(self, tensors: Tensors) -> Tensors:
        """Widen the regions, which cross to the device as float16, or look them up there."""
        regions = tensors["regions"] if self._resident is None else self._resident[tensors["positions"]]
        if self._labels is None:
            return tensors | {"regions": regions.float()}
        vectors = self._label_vectors = self._label_vectors.to(regions.device)
        parts = LabelledRegions(vectors, tensors["labels"] % len(vectors), regions.float())
        return tensors | {"regions": parts.joined() if self._fixed_shape else parts}


def median_regions(counts: np.ndarray) -> int:
    return int(np.median(counts)) if len(counts) else 0
