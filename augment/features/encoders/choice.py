"""Which encoder a model is."""

from typing import TYPE_CHECKING

from unprior.augment.features.settings import FeatureSettings
from unprior.augment.hub import ModelFiles, model_type

if TYPE_CHECKING:
    from unprior.augment.features.encoders.base import PhotoEncoder


def open_encoder(model: ModelFiles, settings: FeatureSettings) -> "PhotoEncoder":
    from unprior.augment.features.encoders.detr import Detector
    from unprior.augment.features.encoders.grid import Grid
    from unprior.augment.features.encoders.siglip import Siglip

    if (kind := model_type(model)) == "detr":
        return Detector(model, settings.detr_size, settings.most_regions, settings.device)
    grid = {"siglip": Siglip, "siglip_vision_model": Siglip}.get(kind, Grid)
    return grid(model, settings.size, settings.grid, settings.precision, settings.device)
