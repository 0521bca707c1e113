"""An image's regions, as a file has them and as the store takes them."""

from typing import Any, NamedTuple

import numpy as np

from unprior.augment.features.joining import as_regions, whole_size
from unprior.store.features import Regions
from unprior.store.images import ImageId


class Raw(NamedTuple):
    name: str
    features: np.ndarray
    """(regions, width)"""
    boxes: np.ndarray | None = None
    size: tuple[Any, Any] | None = None
    """Width and height."""


class Found(NamedTuple):
    regions: Regions
    bare: bool
    where: str
    is_size_guessed: bool = False


def checked(raw: Raw, image: ImageId, where: str) -> Found:
    """Check `raw`, and put it under its id. If it has boxes but no size, their extent stands for that."""
    regions = as_regions(image.id, raw.features, raw.boxes, raw.size)
    is_size_guessed = raw.boxes is not None and not raw.size
    if is_size_guessed:
        regions = regions._replace(size=whole_size(np.ceil(regions.boxes[:, 2:].max(axis=0)).clip(min=1)))
    return Found(regions, image.bare, where, is_size_guessed)
