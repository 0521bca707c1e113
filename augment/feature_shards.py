"""Shards of region features, which survive a crash, and their join into `features.h5`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from unprior.store.artifacts import Statistics
from unprior.store.errors import UserError
from unprior.store.features import Regions, write_features
from unprior.store.files import read_json, replacing, write_json
from unprior.store.images import ImageId


class Found(NamedTuple):
    """An image's regions, and the place in the user's files that gave them."""

    regions: Regions
    bare: bool
    where: str


class _Image(msgspec.Struct, array_like=True):
    id: str
    bare: bool
    size: tuple[int, int]
    count: int
    width: int
    where: str


def checked(regions: Regions, image: ImageId, where: str) -> Found:
    """`regions` under their id, in float16."""
    with np.errstate(over="ignore"):
        features = regions.features.astype("<f2")
    if not np.isfinite(features).all() or not np.isfinite(regions.boxes).all():
        raise UserError(f"{where}: a value is NaN, infinite, or too large for float16 (above 65,504).")
    return Found(regions._replace(id=image.id, features=features), image.bare, where)


def repeated_image(identifier: str, first: object, second: object) -> UserError:
    return UserError(
        f"{second}: image {identifier} is already in {first}. Remove one or, if they come from different "
        'collections, say which: { path = "...", source = "coco" } or source = "vg".'
    )


class Shard:
    def __init__(self, folder: Path, name: str) -> None:
        self._data, self._index = folder / f"{name}.bin", folder / f"{name}.json"

    @property
    def is_done(self) -> bool:
        return self._index.exists()

    def write(self, images: Sequence[Found]) -> None:
        with replacing(self._data) as temporary, temporary.open("wb") as file:
            for regions, _, _ in images:
                file.write(regions.boxes.astype("<f4").tobytes())
                file.write(regions.features.tobytes())
        index = [_Image(one.id, bare, one.size, *one.features.shape, where) for one, bare, where in images]  # type: ignore[call-arg]
        write_json(self._index, index)

    def index(self) -> list[_Image]:
        return read_json(self._index, list[_Image])

    def read(self) -> Iterator[Regions]:
        with self._data.open("rb") as file:
            for image in self.index():
                boxes = np.fromfile(file, "<f4", image.count * 4).reshape(image.count, 4)
                features = np.fromfile(file, "<f2", image.count * image.width).reshape(image.count, image.width)
                yield Regions(image.id, image.size, boxes, features)


def join_shards(shards: Sequence[Shard], out: Path) -> Statistics:
    images: dict[str, _Image] = {}
    for image in (image for shard in shards for image in shard.index()):
        if (earlier := images.setdefault(image.id, image)) is not image:
            raise repeated_image(image.id, earlier.where, image.where)
        if (first := next(iter(images.values()))).width != image.width:
            raise UserError(
                f"{image.where}: the features are {image.width} wide, but {first.width} in {first.where}. "
                "Is the row cut off?"
            )
    counts = {image.id: image.count for image in images.values()}
    width = next(iter(images.values())).width
    write_features(out, counts, width, (regions for shard in shards for regions in shard.read()))
    return {
        "images": len(images),
        "regions": sum(counts.values()),
        "width": width,
        "bare_ids": sum(image.bare for image in images.values()),
    }
