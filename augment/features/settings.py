"""The keys of `[features]`."""

from typing import Annotated, Literal

import msgspec

from unprior.userio.settings import Device, Files, Positive, Settings, Table


class FeatureSettings(Settings, frozen=True):
    files: Files = ()
    photos: Files = ()
    encoder: str = "detr"
    """Or "siglip", a hub name or a folder."""
    size: Annotated[int, msgspec.Meta(ge=32, le=4096)] | None = None
    """By default the encoder's own."""
    grid: Annotated[int, msgspec.Meta(ge=1, le=44)] = 7
    """How many cells wide and high a photo is, for every encoder but DETR."""
    precision: Literal["auto", "float32", "int8"] = "auto"
    """For a grid. `auto` is bfloat16 where the processor has it. `int8` is for a CPU; on a GPU it means `auto`."""
    regions: Positive = 36
    """How many boxes of a photo are kept, and how many regions a block of MIO has."""
    detector: str = "facebook/detr-resnet-50"
    axes: Literal["auto", "regions-first", "width-first"] = "auto"
    bad_rows: Literal["error", "skip"] = "error"
    missing: Literal["error", "skip"] = "error"
    device: Device = "auto"

    def __post_init__(self) -> None:
        if self.files and self.photos:
            raise ValueError("give `files` or `photos`, not both (`files = []` clears those of an extended recipe)")

    @property
    def detr_size(self) -> int:
        return self.size or 800

    def of_photos(self, revision: str) -> Table:
        """All that decides a photo's features, given the revision of the encoder."""
        if self.encoder == "detr":
            return {"detector": revision, "size": self.detr_size, "regions": self.regions}
        return {"encoder": revision} | {key: getattr(self, key) for key in ("size", "regions", "grid", "precision")}
