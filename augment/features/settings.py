"""The keys of `[features]`."""

from typing import Annotated, Literal

import msgspec

from unprior.augment.text.encoder import SENTENCE_MODEL
from unprior.userio.settings import Device, Files, Positive, Settings, Share, Table

_USUAL_REGIONS, _USUAL_BOXES = 36, 100


class FeatureSettings(Settings, frozen=True):
    files: Files = ()
    photos: Files = ()
    boxes: Files = ()
    """Labelled boxes: tables, COCO's JSON or YOLO folders."""
    label_encoder: str = SENTENCE_MODEL
    """What gives a box's label its vector: any sentence encoder's hub name or folder, or "siglip"."""
    min_score: Share = 0.0
    """Boxes with a lower score are left out."""
    encoder: str = "detr"
    """Or "siglip", a hub name or a folder."""
    size: Annotated[int, msgspec.Meta(ge=32, le=4096)] | None = None
    """By default the encoder's own."""
    grid: Annotated[int, msgspec.Meta(ge=1, le=44)] = 7
    """How many cells wide and high a photo is, for every encoder but DETR."""
    precision: Literal["auto", "float32", "int8"] = "auto"
    """For a grid. `auto` is bfloat16 where the processor has it. `int8` is for a CPU; on a GPU it means `auto`."""
    regions: Positive | None = None
    """How many boxes of an image are kept (100 of `boxes`, else 36), and how many regions a block of MIO has."""
    detector: str = "facebook/detr-resnet-50"
    axes: Literal["auto", "regions-first", "width-first"] = "auto"
    bad_rows: Literal["error", "skip"] = "error"
    missing: Literal["error", "skip"] = "error"
    device: Device = "auto"

    def __post_init__(self) -> None:
        if self.files and self.photos:
            raise ValueError("give `files` or `photos`, not both (`files = []` clears those of an extended recipe)")
        if self.files and self.boxes:
            raise ValueError("give `files` or `boxes`, not both (`files = []` clears those of an extended recipe)")

    @property
    def most_regions(self) -> int:
        return self.regions or (_USUAL_BOXES if self.boxes else _USUAL_REGIONS)

    @property
    def detr_size(self) -> int:
        return self.size or 800

    def of_photos(self, revision: str) -> Table:
        """All that decides a photo's features, given the revision of the encoder."""
        if self.encoder == "detr":
            return {"detector": revision, "size": self.detr_size, "regions": self.most_regions}
        grid = {"size": self.size, "regions": self.most_regions, "grid": self.grid, "precision": self.precision}
        return {"encoder": revision} | grid
