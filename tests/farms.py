"""A world of labelled boxes: animals on farms. Training has only odd counts, and test only even ones."""

import random
from collections import Counter
from pathlib import Path

from worlds import write_csv

PLURALS = {"goat": "goats", "goose": "geese", "guinea pig": "guinea pigs"}


def farms(count, seed=0):
    draw = random.Random(seed)
    return {
        f"farm{number}.jpg": Counter({animal: draw.choice([0, 0, 1, 2, 3, 4]) for animal in PLURALS})
        for number in range(count)
    }


def write_farms(folder, task="vqa", count=240, more=""):
    """Write the recipe farms.toml. In training the goats are always there, and the geese never."""
    draw, boxes, sides = random.Random(1), [], {"train": [], "test": []}
    for number, (image, animals) in enumerate(farms(count).items()):
        for label in ["barn", *animals.elements()]:
            x, y = draw.random() * 0.7, draw.random() * 0.7
            boxes.append((image, label, x, y, x + 0.1 + draw.random() * 0.2, y + 0.1 + draw.random() * 0.2))
        side = "test" if number % 4 == 0 else "train"
        for animal, plural in PLURALS.items():
            if animals[animal] % 2 == (side == "train"):
                sides[side].append((image, f"How many {plural} are there?", animals[animal]))
        if task == "count":
            continue
        for question, animal, usual in (("Is there a goat?", "goat", True), ("Are there any geese?", "goose", False)):
            if (bool(animals[animal]) == usual) == (side == "train"):
                sides[side].append((image, question, "yes" if animals[animal] else "no"))
        if len(+animals) == 1:
            sides[side].append((image, "What animal is this?", next(animals.elements())))
    folder = Path(folder)
    write_csv(folder / "boxes.csv", boxes, ("image", "label", "x1", "y1", "x2", "y2"))
    for side, rows in sides.items():
        write_csv(folder / f"{side}.csv", rows)
    (folder / "farms.toml").write_text(
        f'extends = "{task}-boxes"\nquestions = {{ train = ["train.csv"], test = ["test.csv"] }}\n'
        f'features.boxes = ["boxes.csv"]\n{more}'
    )
    return folder / "farms.toml"
