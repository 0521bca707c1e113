"""Telling a layout of boxes from its files."""

from collections.abc import Sequence

from unprior.readers.boxes.base import Boxes
from unprior.readers.boxes.table import read_table
from unprior.userio.errors import UserError
from unprior.userio.settings import SourceFile


def is_box_file(name: str) -> bool:
    """Whether that file of a folder is read."""
    return True


def read_boxes(files: Sequence[SourceFile]) -> Boxes:
    boxes = Boxes()
    for file in files:
        read_table(file, boxes)
    if not boxes:
        raise UserError(f"{files[0].path} holds no boxes.")
    return boxes
