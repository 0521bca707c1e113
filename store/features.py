"""`features.h5`: every image's regions in one contiguous array, which the trainer memory-maps."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unprior.store.artifacts import Artifact
from unprior.store.images import check_coverage, match_images
from unprior.store.questions import Questions
from unprior.userio.errors import Damaged
from unprior.userio.files import read_json

FEATURES = "features.h5"
CHECKSUMS = "photos.json"
"""Beside features from photos: the SHA-256 of each, by id, so that a later build can reuse its regions."""


class Regions(NamedTuple):
    """One image."""

    id: str
    size: tuple[int, int]
    """Width and height, in pixels."""
    boxes: np.ndarray
    """(regions, 4): x1, y1, x2, y2, in pixels."""
    features: np.ndarray
    """(regions, width)"""


def write_features(folder: Path, counts: dict[str, int], width: int, images: Iterable[Regions]) -> None:
    """Write `images`, which come in any order, sorted by id. `counts` gives each id's number of regions."""
    import h5py

    ids = sorted(counts)
    rows = {identifier: row for row, identifier in enumerate(ids)}
    offsets = np.cumsum([0, *(counts[identifier] for identifier in ids)], dtype=np.int64)
    boxes = np.empty((offsets[-1], 4), dtype=np.float32)
    sizes = np.empty((len(ids), 2), dtype=np.int32)
    encoded = np.array([identifier.encode() for identifier in ids])
    arrays = {"offsets": offsets, "ids": encoded.astype(h5py.string_dtype("utf-8", encoded.itemsize))}
    shapes: dict[str, tuple[Any, Any]] = {
        "features": ((offsets[-1], width), "<f2"),
        "boxes": (boxes.shape, "<f4"),
        "sizes": (sizes.shape, "<i4"),
    }
    shapes |= {name: (values.shape, values.dtype) for name, values in arrays.items()}
    with (folder / FEATURES).open("w+b") as file:
        # HDF5 only lays the file out. Plain writes fill it: they are faster, and a full disk is a plain error.
        with h5py.File(file, "w") as layout:
            starts = {}
            for name, (shape, dtype) in shapes.items():
                (early := h5py.h5p.create(h5py.h5p.DATASET_CREATE)).set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
                array = layout.create_dataset(name, shape, dtype, dcpl=early, fill_time="never", track_times=False)
                starts[name] = array.id.get_offset()
        for image in images:
            row = rows[image.id]
            file.seek(starts["features"] + 2 * width * int(offsets[row]))
            file.write(np.ascontiguousarray(image.features, dtype="<f2").data)
            boxes[offsets[row] : offsets[row + 1]], sizes[row] = image.boxes, image.size
        for name, values in (arrays | {"boxes": boxes, "sizes": sizes}).items():
            file.seek(starts[name])
            file.write(values.data)


@contextmanager
def _intact(path: Path) -> Iterator[None]:
    """A large file is opened without its checksum, and HDF5 has many ways to fail on a damaged one."""
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from None


class Features:
    """A `features` artifact, open for reading. Image i owns rows `offsets[i]` to `offsets[i + 1]`."""

    def __init__(self, artifact: Artifact) -> None:
        import h5py

        path = artifact.path / FEATURES
        self._checksums = artifact.path / CHECKSUMS
        with _intact(path), h5py.File(path, "r", locking=False) as file:
            self.ids: Sequence[str] = file["ids"].asstr()[:].tolist()
            self.offsets: np.ndarray = file["offsets"][:]
            self.sizes: np.ndarray = file["sizes"][:]
            self.features, self.boxes = (
                np.asarray(np.memmap(path, array.dtype, "r", array.id.get_offset(), array.shape))
                for array in (file["features"], file["boxes"])
            )
        self.counts = np.diff(self.offsets)
        self.bare: int = artifact.statistics.get("bare_ids", 0)

    @property
    def width(self) -> int:
        return int(self.features.shape[1])

    @property
    def has_boxes(self) -> bool:
        """An image from a layout without boxes has the size 0 by 0."""
        return bool(self.sizes.all())

    def checksums(self) -> dict[str, str]:
        return read_json(self._checksums, dict[str, str]) if self._checksums.exists() else {}

    def image(self, row: int) -> Regions:
        own = slice(self.offsets[row], self.offsets[row + 1])
        return Regions(self.ids[row], tuple(self.sizes[row].tolist()), self.boxes[own], self.features[own])

    def rows_for(self, questions: Questions, skip_missing: bool) -> np.ndarray:
        """Each question's image. One without features is an error or, with `skip_missing`, -1."""
        rows = match_images(questions, self.ids, self.bare)
        check_coverage(questions, rows, self.ids, skip_missing)
        return rows
