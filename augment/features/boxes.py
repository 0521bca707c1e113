"""The `features` stage, from labelled boxes. A region's vector is its label's, its geometry and its score."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from unprior.augment.features.labels import label_vectors
from unprior.augment.features.settings import FeatureSettings
from unprior.augment.hub import ModelFiles
from unprior.augment.text.encoder import open_word_encoder
from unprior.readers.boxes.base import UNKNOWN_SIZE, Boxes
from unprior.store.artifacts import Statistics
from unprior.store.features import UNLISTED, Regions, write_features
from unprior.userio.errors import UserError
from unprior.userio.progress import say

GEOMETRY_WIDTH = 8


def described(image: Regions, settings: FeatureSettings) -> Regions:
    """Keep an image's best boxes, each with its corners, width, height, the root of its area, and its score."""
    assert image.labels is not None and image.scores is not None
    count = min(settings.most_regions, int(np.count_nonzero(image.scores >= np.float32(settings.min_score))))
    corners, scores = image.shares[:count], image.scores[:count]
    numbers = np.empty((count, GEOMETRY_WIDTH), dtype=np.float16)
    sides = corners[:, 2:] - corners[:, :2]
    numbers[:, :4], numbers[:, 4:6] = corners, sides
    numbers[:, 6], numbers[:, 7] = np.sqrt(sides[:, 0] * sides[:, 1]), scores
    return Regions(image.id, image.size, image.boxes[:count], numbers, image.labels[:count], scores)


def _images(boxes: Boxes, settings: FeatureSettings) -> Iterator[Regions]:
    if not boxes.names_all_images:
        yield Regions(UNLISTED, UNKNOWN_SIZE, np.empty((0, 4)), np.empty((0, GEOMETRY_WIDTH)), [], np.empty(0))
    yield from (described(image, settings) for image in boxes.by_image())


def build_from_boxes(boxes: Boxes, settings: FeatureSettings, text_model: ModelFiles, out: Path) -> Statistics:
    images = list(_images(boxes, settings))
    counts = {image.id: len(image.boxes) for image in images}
    names = sorted({name for image in images for name in image.labels or ()})
    if not names:
        raise UserError(f"No box has a score of {settings.min_score:g} or more. Lower features.min_score.")
    vectors = label_vectors(names, open_word_encoder(text_model, settings.device))
    write_features(out, counts, GEOMETRY_WIDTH, images, vectors)
    kept = sum(counts.values())
    if kept < len(boxes):
        say(f"features: kept {kept:,} of {len(boxes):,} boxes, by features.min_score and features.regions.")
    return {
        "images": len(boxes.images),
        "regions": kept,
        "width": len(vectors[names[0]]) + GEOMETRY_WIDTH,
        "labels": len(names),
        "bare_ids": sum(image.bare for image in boxes.ids),
    }
