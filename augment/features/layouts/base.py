"""What every layout of features provides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unprior.store.features import Regions


class Ambiguous(Exception):
    """A file that can be read in two ways. Unlike a broken record, it is never skipped."""


class Slot(NamedTuple):
    """One image's place in a file. A finished shard's records are passed over without being decoded."""

    where: str
    weight: int
    """Roughly its bytes."""
    load: Callable[[], Regions | None]
    """Gives `as_regions`, under the name that the file has; None for a blank line or an unfilled row.

    Raises `ValueError` or `UserError` if the record is broken.
    """


@dataclass(frozen=True)
class Hints:
    """What a recipe says where a file does not."""

    axes: str = "auto"
    regions: int = 36
    listed: Sequence[Path] = ()
    """Every entry of `features.files`."""


class Layout:
    def __init__(self, path: Path, hints: Hints) -> None:
        self.path, self.hints = path, hints

    @staticmethod
    def recognises(path: Path) -> bool:
        raise NotImplementedError

    def companions(self) -> list[Path]:
        """The other files that it reads."""
        return []

    def reads(self, name: str) -> bool:
        """Whether it reads that file of its folder."""
        return True

    def weight(self) -> int:
        """The sum of its records' weights."""
        raise NotImplementedError

    def records(self) -> Iterator[Slot]:
        raise NotImplementedError

    def beside(self, name: str) -> Path | None:
        """A companion: among the recipe's files, in the same folder, or in the folder above."""
        places = [path for path in self.hints.listed if path.name == name]
        places += [self.path.parent / name, self.path.absolute().parent.parent / name]
        return next((path for path in places if path.exists()), None)


def size_from(boxes: np.ndarray, scaled: np.ndarray) -> tuple[int, int] | None:
    """An image's size, from its boxes in pixels and the same boxes from 0 to 1."""
    pixels, shares = boxes[:, 2:4].max(axis=0), scaled[:, 2:4].max(axis=0)
    return (round(pixels[0] / shares[0]), round(pixels[1] / shares[1])) if (shares > 0).all() else None
