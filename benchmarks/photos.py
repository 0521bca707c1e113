"""Plain against DDG on real photos and questions: the table in docs/results.md.

    python benchmarks/photos.py DATA WORK [--photos 1200] [--seeds 3]

DATA holds photos/photos.zip and photos/photo_qa.jsonl. The first photos by name go to WORK, with their questions.
"""

import argparse
import json
import zipfile
from pathlib import Path

from comparison import compare

from unprior.flows.augment import augment
from unprior.flows.recipe import load_recipe
from unprior.printing import print_report
from unprior.store.store import Store

RECIPE = """extends = "vqa"

[questions]
train = ["photo_qa.jsonl"]

[features]
photos = ["photos/"]
size = 224

[vectors]
glove = "none"

[translations]
models = "t5"

[teacher]
hidden = 128
batch_size = 64
epochs = 6

[train]
hidden = 128
batch_size = 64
epochs = 15
positive_epochs = 6
lr_steps = [5, 8, 10, 13]
"""


def copy_subset(data: Path, work: Path, count: int) -> None:
    if not (work / "photo_qa.jsonl").exists():
        with zipfile.ZipFile(data / "photos" / "photos.zip") as archive:
            names = set(sorted(archive.namelist())[:count])
            archive.extractall(work / "photos", names)
        lines = (data / "photos" / "photo_qa.jsonl").read_text("utf-8").splitlines(keepends=True)
        (work / "photo_qa.jsonl").write_text("".join(line for line in lines if json.loads(line)["image"] in names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--photos", type=int, default=1200)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    copy_subset(arguments.data, arguments.work, arguments.photos)
    (arguments.work / "photos.toml").write_text(RECIPE)
    store = Store(arguments.work / "artifacts")
    print_report(augment(load_recipe(arguments.work / "photos.toml"), store))
    rows = {method: {"method": method} for method in ("plain", "ddg")}
    compare(store, "photos", rows, arguments.seeds, arguments.work / "runs")


if __name__ == "__main__":
    main()
