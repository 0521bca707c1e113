"""Shards of region features, which survive a crash, and their join into `features.h5`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from unprior.augment.features.layouts.base import Raw
from unprior.store.artifacts import Statistics
from unprior.store.features import Regions, write_features
from unprior.store.images import ImageId, repeated_image
from unprior.userio import limits
from unprior.userio.errors import UserError
from unprior.userio.files import read_json, replacing, write_json
from unprior.userio.progress import say

SKIP_ADVICE = "To leave out such rows, set features.bad_rows=skip."
_FLOAT16_INFINITY = 0x7C00


class Found(NamedTuple):
    """An image's regions, and the place in the user's files that gave them."""

    regions: Regions
    bare: bool
    where: str
    is_size_guessed: bool = False


class _Image(msgspec.Struct, array_like=True):
    id: str
    bare: bool
    size: tuple[int, int]
    count: int
    width: int
    where: str
    is_size_guessed: bool


class _Index(msgspec.Struct):
    images: list[_Image]
    skipped: list[str]


def checked(raw: Raw, image: ImageId, where: str) -> Found:
    """`raw` under its id, in float16. Without boxes its size is 0 by 0; without a size, the extent of its boxes."""
    if raw.features.ndim != 2 or not raw.features.size:
        raise ValueError(f"the features have the shape {raw.features.shape}, not (regions, width)")
    count, width = raw.features.shape
    if count > limits.REGIONS or width > limits.FEATURE_WIDTH:
        raise ValueError(
            f"{count:,} regions, {width:,} wide, are over the limit of {limits.REGIONS:,} and {limits.FEATURE_WIDTH:,}"
        )
    boxes = np.zeros((count, 4), dtype="<f4") if raw.boxes is None else np.ascontiguousarray(raw.boxes, dtype="<f4")
    if boxes.shape != (count, 4):
        raise ValueError(f"boxes holds {boxes.size} numbers, not 4 for each of {count} regions")
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(raw.features, dtype="<f2")
    # On the bits, because numpy's arithmetic on float16 is slow.
    if (features.view("<u2") & 0x7FFF).max() >= _FLOAT16_INFINITY or not np.isfinite(boxes).all():
        raise ValueError("a value is NaN, infinite, or too large for float16 (above 65,504)")
    size = (0, 0)
    if raw.boxes is not None:
        sides = raw.size or np.ceil(boxes[:, 2:].max(axis=0)).clip(min=1)
        if not all(1 <= float(side) < 2**31 for side in sides):
            raise ValueError(f"the image's size is {sides[0]} by {sides[1]}")
        size = (round(float(sides[0])), round(float(sides[1])))
    return Found(Regions(image.id, size, boxes, features), image.bare, where, raw.boxes is not None and not raw.size)


class Shard:
    def __init__(self, folder: Path, name: str) -> None:
        self._data, self._index = (folder.absolute() / f"{name}.{suffix}" for suffix in ("bin", "json"))

    @property
    def is_done(self) -> bool:
        return self._index.exists()

    def write(self, items: Iterable[Found | str]) -> None:
        """An item is an image, or the reason why one was skipped."""
        index = _Index([], [])
        with replacing(self._data) as temporary, temporary.open("wb") as file:
            for item in items:
                if isinstance(item, str):
                    index.skipped.append(item)
                    continue
                regions, (count, width) = item.regions, item.regions.features.shape
                file.writelines([regions.boxes.data, regions.features.data])
                index.images.append(_Image(regions.id, item.bare, regions.size, count, width, *item[2:]))
        write_json(self._index, index)

    def index(self) -> _Index:
        return read_json(self._index, _Index)

    def read(self, width: int) -> Iterator[Regions]:
        """The images of that width."""
        with self._data.open("rb") as file:
            for image in self.index().images:
                boxes = np.frombuffer(file.read(16 * image.count), "<f4").reshape(image.count, 4)
                features = np.frombuffer(file.read(2 * image.count * image.width), "<f2").reshape(image.count, -1)
                if image.width == width:
                    yield Regions(image.id, image.size, boxes, features)


def join_shards(shards: Sequence[Shard], out: Path, skip_bad: bool = False) -> Statistics:
    indexes = [shard.index() for shard in shards]
    found = [image for index in indexes for image in index.images]
    skipped = [reason for index in indexes for reason in index.skipped]
    if not found:
        raise UserError("The files hold no features." + (f" The first bad row: {skipped[0]}" if skipped else ""))
    widths = Counter(image.width for image in found)
    width = max(widths, key=lambda one: (widths[one], one))  # a row that is cut off can look like a narrower one
    images: dict[str, _Image] = {}
    for image in found:
        if image.width != width:
            skipped.append(f"{image.where}: the features are {image.width} wide, but {width} elsewhere. Is it cut off?")
            if not skip_bad:
                raise UserError(f"{skipped[-1]}\n{SKIP_ADVICE}")
        elif (earlier := images.setdefault(image.id, image)) is not image:
            raise repeated_image(image.id, earlier.where, image.where)
    counts = {image.id: image.count for image in images.values()}
    write_features(out, counts, width, (regions for shard in shards for regions in shard.read(width)))
    if skipped:
        say(f"features: skipped {len(skipped):,} bad rows. The first: {skipped[0]}")
    if guessed := sum(image.is_size_guessed for image in images.values()):
        say(f"features: {guessed:,} images come without their size, so the extent of their boxes stands for it.")
    return {
        "images": len(images),
        "regions": sum(counts.values()),
        "width": width,
        "bare_ids": sum(image.bare for image in images.values()),
        "skipped": len(skipped),
    }
