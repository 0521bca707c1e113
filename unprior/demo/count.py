"""The counting demo's data: scenes whose detector reports some objects twice, and some boxes that overlap two."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from unprior.demo.scenes import COLOURS, SHAPES, SIDE, Box, Thing, draw_boxes, feature_line, paint
from unprior.demo.world import World

SCENES = {"train": 3000, "test": 800}
MOST_THINGS = 8
MOST_DUPLICATES = 3
NOISE = 0.1
_SHAPES, _COLOURS = list(SHAPES)[:4], list(COLOURS)[:4]
_WORDINGS = ("How many {} are there?", "How many {} can you see?", "How many {} are in the picture?")


def _things(random: np.random.Generator) -> list[Thing]:
    """Draw a scene's things. It favours some shapes and colours, so that large counts occur."""
    boxes = draw_boxes(random)[: random.integers(3, MOST_THINGS + 1)]
    shapes, colours = (
        random.choice(names, len(boxes), p=random.dirichlet([0.7] * len(names))).tolist()
        for names in (_SHAPES, _COLOURS)
    )
    return list(map(Thing, shapes, colours, boxes))


def _detections(things: Sequence[Thing], random: np.random.Generator) -> list[Box]:
    """Put a box on each object, a looser second one on some, and one that straddles its neighbours' cells."""
    tight = np.array([thing.box for thing in things])
    twice = tight[random.permutation(len(tight))[: random.integers(MOST_DUPLICATES + 1)]]
    looser = twice + random.integers(3, 9, twice.shape) * [-1, -1, 1, 1]
    straddling = tight[:1] + np.tile(random.choice([-14, 14], 2), 2)
    boxes = random.permutation(np.concatenate([tight, looser, straddling]).clip(0, SIDE))
    return [tuple(box) for box in boxes.tolist()]


def _questions(things: Sequence[Thing], random: np.random.Generator) -> Iterator[tuple[str, int, bool]]:
    """Yield what is counted, how many there are, and whether the question is simple: about a shape alone."""
    for asks_shape, asks_colour in ((True, False), (False, True), (True, True)):
        like = things[int(random.integers(len(things)))]
        if random.random() < 0.25:
            like = like._replace(shape=str(random.choice(_SHAPES)), colour=str(random.choice(_COLOURS)))
        count = sum(
            (thing.shape == like.shape or not asks_shape) and (thing.colour == like.colour or not asks_colour)
            for thing in things
        )
        yield f"{like.colour} " * asks_colour + (f"{like.shape}s" if asks_shape else "objects"), count, not asks_colour


def write_data(folder: Path, seed: int = 0) -> None:
    random, world = np.random.default_rng(seed), World("issimple")
    for side, scenes in SCENES.items():
        for index in range(scenes):
            name, things = f"{side}-{index:04}", _things(random)
            image = paint(things)
            world.add_scene(name, image, feature_line(name, image, _detections(things, random), NOISE, random))
            for counted, count, is_simple in _questions(things, random):
                question = str(random.choice(_WORDINGS)).format(counted)
                world.rows[side].append((f"{name}.png", question, count, is_simple))
    world.write(folder)
