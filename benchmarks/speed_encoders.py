"""Features from real photos, against transformers' plain float32 loop at the same size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import Row, fastest

from unprior.augment.features.encoders.choice import open_encoder
from unprior.augment.features.encoders.detr import _load
from unprior.augment.features.photos import list_photos, open_photo
from unprior.augment.features.settings import FeatureSettings
from unprior.augment.hub import NICKNAMES, ModelFiles

PHOTOS = 32
SIZE = 224


def _row(name: str, files: ModelFiles, plain: torch.nn.Module, zip_file: Path, **settings: Any) -> Row:
    photos = list(list_photos(zip_file).values())[:PHOTOS]
    encoder = open_encoder(files, FeatureSettings(size=SIZE, device="cpu", **settings))

    @torch.inference_mode()
    def theirs() -> None:
        for photo in photos:
            pixels = np.asarray(open_photo(photo).resize((SIZE, SIZE)), dtype=np.float32) / 127.5 - 1
            plain(pixel_values=torch.from_numpy(pixels).permute(2, 0, 1)[None])

    times = fastest(theirs, lambda: encoder.detect([encoder.resized(open_photo(one)) for one in photos]), repeats=2)
    return Row(f"features, {name}", *(f"{PHOTOS / one:.1f} photos/s" for one in times), f"{times[0] / times[1]:.1f}×")


def measure(data: Path, work: Path) -> Iterator[Row]:
    from transformers import SiglipVisionModel

    siglip, detr = ModelFiles.latest(NICKNAMES["siglip"]), ModelFiles.latest(FeatureSettings().detector)
    plain, photos = SiglipVisionModel.from_pretrained(siglip.folder()), data / "photos" / "photos.zip"
    yield _row("SigLIP", siglip, plain, photos)
    yield _row("SigLIP in `int8`", siglip, plain, photos, precision="int8")
    yield _row("DETR", detr, _load(detr.folder()), photos)
