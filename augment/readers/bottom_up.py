"""The bottom-up-attention TSV: a line for each image, with base64 arrays."""

import binascii
from pathlib import Path

import numpy as np

from unprior.store.archives import Member, members
from unprior.store.features import Regions

_COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")


def tsv_members(path: Path) -> list[Member]:
    return members(path, r"\.tsv(\.\d+)?$")


def parse_line(line: bytes) -> Regions | None:
    """One image, with its id as the file writes it; None for a blank line or a header. Raises `ValueError`."""
    cells = line.removeprefix(b"\xef\xbb\xbf").strip().split(b"\t")
    if cells == [b""] or cells[0].lower() == b"image_id":
        return None
    if len(cells) != len(_COLUMNS):
        raise ValueError(f"{len(cells)} cells, where a bottom-up TSV has {len(_COLUMNS)}: {', '.join(_COLUMNS)}")
    if not all(cell.strip().isdigit() and 0 < int(cell) < 2**31 for cell in cells[1:4]):
        raise ValueError("image_w, image_h and num_boxes must be whole numbers above 0")
    width, height, count = map(int, cells[1:4])
    boxes, features = _array(cells[4], count, "boxes"), _array(cells[5], count, "features")
    if boxes.shape[1] != 4:
        raise ValueError(f"boxes holds {boxes.size} numbers, not 4 for each of {count} boxes")
    return Regions(cells[0].decode(), (width, height), boxes, features)


def _array(cell: bytes, rows: int, name: str) -> np.ndarray:
    if cell.startswith(b"b'"):  # the published writer, run under Python 3, prints the bytes' repr
        cell = cell[2:-1]
    try:
        raw = binascii.a2b_base64(cell, strict_mode=True)
    except binascii.Error as error:
        raise ValueError(f"{name} is cut off or is not base64 ({error})") from None
    if not raw or len(raw) % (4 * rows):
        raise ValueError(f"{name} holds {len(raw):,} bytes, which do not divide into {rows} rows of float32")
    return np.frombuffer(raw, dtype="<f4").reshape(rows, -1)
