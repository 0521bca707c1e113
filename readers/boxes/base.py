"""Labelled boxes, as every layout gives them."""

import math
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from unprior.store.features import Regions
from unprior.store.images import ImageId, image_id, repeated_image
from unprior.userio.settings import SourceFile

UNKNOWN_SIZE = (1, 1)
_OVERHANG = 0.5
"""How far outside its image a box may reach, as a share of it. Beyond that, its numbers must mean something else."""


class _Image(NamedTuple):
    row: int
    is_bare: bool
    size: tuple[int, int]
    file: SourceFile


class Boxes:
    """Boxes in the order of their files, kept as plain numbers, since there may be millions."""

    def __init__(self) -> None:
        self.images: dict[str, _Image] = {}
        self.names_all_images = False
        """Whether the images that have no box are named too."""
        self._rows: dict[tuple[str, str], int] = {}
        self._label_numbers: dict[str, int] = {}
        self._owners, self._labels = array("i"), array("i")
        self._corners, self._scores = array("f"), array("f")

    def __len__(self) -> int:
        return len(self._owners)

    def image(self, name: str, file: SourceFile, size: tuple[int, int] = UNKNOWN_SIZE) -> int:
        """Note an image that a file names, and return its row."""
        if (file.path, name) not in self._rows:
            image = image_id(name, file.source)
            if not image.id:
                raise ValueError("the image's name is empty")
            entry = self.images.setdefault(image.id, _Image(len(self.images), image.bare, size, file))
            if entry.file is not file:
                raise repeated_image(image.id, entry.file.path, file.path)
            self._rows[file.path, name] = entry.row
        return self._rows[file.path, name]

    def add(self, image: int, label: str, corners: Sequence[float], score: float = 1.0) -> None:
        """Add a box to the image in that row. `corners` are x1, y1, x2, y2, as shares of its width and height."""
        left, top, right, bottom = corners
        if not (-_OVERHANG <= left <= right <= 1 + _OVERHANG and -_OVERHANG <= top <= bottom <= 1 + _OVERHANG):
            raise ValueError(_fault(corners))
        if not 0 <= score <= 1:
            raise ValueError(f"the score is {score:g}, and not from 0 to 1")
        if not label:
            raise ValueError("the box has no label")
        self._owners.append(image)
        self._labels.append(self._label_numbers.setdefault(label, len(self._label_numbers)))
        self._corners.extend(corners)
        self._scores.append(score)

    @property
    def ids(self) -> list[ImageId]:
        return [ImageId(identifier, image.is_bare) for identifier, image in self.images.items()]

    def best(self, most: int, min_score: float) -> Iterator[Regions]:
        """Give each image's best boxes, clipped to it, by falling score and then size, with their `geometry`."""
        owners, labels, scores = np.asarray(self._owners), np.asarray(self._labels), np.asarray(self._scores)
        corners = np.asarray(self._corners).reshape(-1, 4).clip(0, 1)
        names = np.array(list(self._label_numbers), dtype=object)
        areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
        # Ties go by place and name, so that the order of a file's rows does not matter.
        order = np.lexsort((names.argsort().argsort()[labels], *corners.T[::-1], -areas, -scores, owners))
        order = order[scores[order] >= np.float32(min_score)]
        owners, corners, scores, names = owners[order], corners[order], scores[order], names[labels[order]]
        sizes = np.array([image.size * 2 for image in self.images.values()], dtype=np.float32)
        pixels, numbers = corners * sizes[owners], geometry(corners, scores)
        offsets = np.searchsorted(owners, np.arange(len(self.images) + 1)).tolist()
        for identifier, image in self.images.items():
            start = offsets[image.row]
            span = slice(start, min(offsets[image.row + 1], start + most))
            yield Regions(identifier, image.size, pixels[span], numbers[span], names[span].tolist(), scores[span])


def geometry(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(boxes, 8): the corners, width and height as shares of the image, the root of the area, and the score."""
    sides = corners[:, 2:] - corners[:, :2]
    return np.column_stack([corners, sides, np.sqrt(sides.prod(axis=1)), scores]).astype(np.float16)


def _fault(corners: Sequence[float]) -> str:
    shown = ", ".join(f"{value:g}" for value in corners)
    if not all(map(math.isfinite, corners)):
        return f"the corners {shown} are not all numbers"
    if min(corners) < -_OVERHANG or max(corners) > 1 + _OVERHANG:
        return f"the corners {shown} lie far outside the image. As shares of its width and height, they go from 0 to 1"
    return f"the corners {shown} are not in the order left, top, right, bottom"
