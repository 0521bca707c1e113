"""Scenes of coloured shapes, and a weak detector that describes a box from its pixels."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128
CELLS = 4
"""Objects stand in the cells of a grid this many wide and high, so that they never hide each other."""
COLOURS = {
    "red": (220, 50, 50),
    "green": (50, 170, 70),
    "blue": (50, 90, 220),
    "yellow": (235, 210, 40),
    "purple": (150, 60, 180),
    "black": (30, 30, 30),
}
_BACKGROUND = (245, 245, 240)
_SILHOUETTE = 5


def _ring(radii: Sequence[float], corners: int) -> list[tuple[float, float]]:
    angles = np.arange(corners) * 2 * np.pi / corners
    lengths = np.resize(radii, corners) / 2
    return list(zip(0.5 + lengths * np.sin(angles), 0.5 - lengths * np.cos(angles), strict=True))


SHAPES: dict[str, Sequence[tuple[float, float]]] = {
    "circle": _ring([1], 32),
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "star": _ring([1, 0.4], 10),
    "arrow": [(0, 0.35), (0.5, 0.35), (0.5, 0), (1, 0.5), (0.5, 1), (0.5, 0.65), (0, 0.65)],
    "hourglass": [(0, 0), (1, 0), (0.55, 0.5), (1, 1), (0, 1), (0.45, 0.5)],
}
"""Each outline, in a unit square."""

Box = tuple[int, int, int, int]


class Thing(NamedTuple):
    shape: str
    colour: str
    box: Box


def draw_boxes(random: np.random.Generator) -> list[Box]:
    """Draw a box in every cell, in random order."""
    cell, boxes = SIDE // CELLS, []
    for index in random.permutation(CELLS**2).tolist():
        size = int(random.integers(cell * 2 // 3, cell - 2))
        left, top = (place * cell + int(random.integers(cell - size)) for place in divmod(index, CELLS))
        boxes.append((left, top, left + size, top + size))
    return boxes


def paint(things: Sequence[Thing]) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), _BACKGROUND)
    pen = ImageDraw.Draw(image)
    for shape, colour, (left, top, right, bottom) in things:
        pen.polygon([(left + x * (right - left), top + y * (bottom - top)) for x, y in SHAPES[shape]], COLOURS[colour])
    return image


def describe(image: Image.Image, box: Box, noise: float, random: np.random.Generator) -> np.ndarray:
    """Describe a box by a coarse silhouette and each colour's share of it, under noise, as a detector is unsure."""
    crop = np.asarray(image.crop(box).resize((_SILHOUETTE * 3,) * 2, Image.Resampling.NEAREST))
    painted = (crop[:, :, None] == np.array(list(COLOURS.values()))).all(axis=-1)
    silhouette = painted.any(axis=-1).reshape(_SILHOUETTE, 3, _SILHOUETTE, 3).mean(axis=(1, 3))
    features = np.concatenate([silhouette.ravel(), painted.sum(axis=(0, 1)) / max(painted.sum(), 1)])
    return features + random.normal(0, noise, len(features))


def feature_line(name: str, image: Image.Image, boxes: Sequence[Box], noise: float, random: np.random.Generator) -> str:
    """Write the image's line of a bottom-up TSV."""
    features = [describe(image, box, noise, random) for box in boxes]
    arrays = (base64.b64encode(np.array(values, dtype="<f4").tobytes()).decode() for values in (boxes, features))
    return "\t".join([name, str(SIDE), str(SIDE), str(len(boxes)), *arrays]) + "\n"
