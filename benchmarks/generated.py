"""A dataset of random numbers at any size, made with only the trainer's dependencies."""

from pathlib import Path

import numpy as np

from unprior.store.artifacts import Artifact
from unprior.store.corpus import Corpus
from unprior.store.features import Regions, write_features
from unprior.store.questions import Questions
from unprior.store.tables import texts, write_table

REGIONS, WIDTH, WORDS, ANSWERS = 36, 2048, 18_000, 2274
_LENGTHS = {3: 0.03, 4: 0.13, 5: 0.27, 6: 0.23, 7: 0.15, 8: 0.09, 9: 0.05, 11: 0.04, 14: 0.01}  # about VQA v2's


def sentences(count: int, random: np.random.Generator) -> list[str]:
    lengths = random.choice(list(_LENGTHS), count, p=list(_LENGTHS.values()))
    numbers = np.split(random.integers(WORDS, size=lengths.sum()), lengths.cumsum()[:-1])
    return [" ".join(f"w{number}" for number in row.tolist()) for row in numbers]


def write_images(folder: Path, images: int) -> Artifact:
    random = np.random.default_rng(0)
    distinct = random.random((64, REGIONS, WIDTH), dtype=np.float32).astype(np.float16)
    corners = random.random((REGIONS, 2)) * 300
    boxes = np.concatenate([corners, corners + 150], axis=1)
    folder.mkdir(parents=True)
    regions = (Regions(str(image), (640, 480), boxes, distinct[image % 64]) for image in range(images))
    write_features(folder, dict.fromkeys(map(str, range(images)), REGIONS), WIDTH, regions)
    return Artifact(folder)


def generated_questions(count: int, images: int, random: np.random.Generator) -> Questions:
    ids = np.arange(count)
    names = np.array(sorted(f"answer{number}" for number in range(ANSWERS)), dtype=object)
    answers = np.where(
        random.random((count, 10)) < 0.7, ids[:, None] % ANSWERS, random.integers(ANSWERS, size=(count, 10))
    )
    image, same = texts(list(map(str, ids % images))), texts(["other"] * count)
    return Questions(
        *(ids, texts(sentences(count, random)), image, image, np.zeros(count, dtype=bool)),
        *(names[ids % ANSWERS], answers.astype(np.int32), same, same, np.full(count, -1), same, names),
    )


def generate(folder: Path, count: int, images: int) -> Corpus:
    """`count` training questions with their positives, at the DDG paper's sizes."""
    random, ids = np.random.default_rng(0), np.arange(count)
    generated_questions(count, images, random).write(folder / "questions")
    tables = {
        "split": {"split": texts(["train"] * count)},
        "paraphrases": {
            "paraphrase": texts(sentences(count, random)),
            "route": texts(["synonym"] * count),
            "similarity": np.ones(count, dtype=np.float32),
        },
        "regions": {"regions": random.random((count, REGIONS)).argsort(axis=1).astype(np.int16)},
    }
    for name, columns in tables.items():
        write_table(folder / name, {"question_id": ids, **columns})
    artifacts = {name: Artifact(folder / name) for name in ("questions", *tables)}
    return Corpus(artifacts | {"features": write_images(folder / "features", images)})
