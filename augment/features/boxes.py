"""The `features` stage, from labelled boxes. A region's vector is its label's, its geometry and its score."""

from pathlib import Path

import numpy as np

from unprior.augment.features.labels import label_vectors
from unprior.augment.features.settings import FeatureSettings
from unprior.augment.hub import ModelFiles
from unprior.augment.text.encoder import open_word_encoder
from unprior.readers.boxes.base import UNKNOWN_SIZE, Boxes, geometry
from unprior.store.artifacts import Statistics
from unprior.store.features import UNLISTED, Regions, write_features
from unprior.userio.errors import UserError
from unprior.userio.progress import say


def without_boxes(identifier: str) -> Regions:
    corners, scores = np.empty((0, 4), dtype=np.float32), np.empty(0, dtype=np.float32)
    return Regions(identifier, UNKNOWN_SIZE, corners, geometry(corners, scores), [], scores)


def build_from_boxes(boxes: Boxes, settings: FeatureSettings, text_model: ModelFiles, out: Path) -> Statistics:
    images = list(boxes.best(settings.most_regions, settings.min_score))
    if not boxes.names_all_images:
        images.append(without_boxes(UNLISTED))
    width = images[0].features.shape[1]
    counts = {image.id: len(image.boxes) for image in images}
    names = sorted({name for image in images for name in image.labels or ()})
    if not names:
        raise UserError(f"No box has a score of {settings.min_score:g} or more. Lower features.min_score.")
    vectors = label_vectors(names, open_word_encoder(text_model, settings.device))
    write_features(out, counts, width, images, vectors)
    kept = sum(counts.values())
    if kept < len(boxes):
        say(f"features: kept {kept:,} of {len(boxes):,} boxes, by features.min_score and features.regions.")
    return {
        "images": len(boxes.images),
        "regions": kept,
        "width": len(vectors[names[0]]) + width,
        "labels": len(names),
        "bare_ids": sum(image.bare for image in boxes.ids),
    }
