"""Real photos and questions, for VQA and for counting: the tables in docs/results.md.

    python benchmarks/photos.py DATA WORK [--seeds 3]

DATA holds photos/photos.zip and photos/photo_qa.jsonl. The photos that have a counting question go to WORK, with all
their questions; the rest is `unprior augment` and `unprior sweep` there.
"""

import argparse
import json
import os
import zipfile
from pathlib import Path

from unprior import cli

FEATURES = """
[features]
photos = ["photos/"]
size = 224
"""
FILES = {
    "photos.toml": f"""extends = "vqa"

[questions]
train = ["photo_qa.jsonl"]
{FEATURES}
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
""",
    "photos-count.toml": f"""extends = "count"

[questions]
train = ["counts.jsonl"]
{FEATURES}
[train]
hidden = 128
epochs = 15
lr = 3e-4
""",
    "photos-sweep.toml": 'grid.method = ["plain", "ddg"]',
    "photos-count-sweep.toml": 'grid.model = ["random-train", "q-only", "q+i", "scn"]',
}


def copy_subset(data: Path, work: Path) -> None:
    lines = (data / "photo_qa.jsonl").read_text("utf-8").splitlines(keepends=True)
    counting = [line for line in lines if json.loads(line)["source"] == "tallyqa"]
    names = {json.loads(line)["image"] for line in counting}
    with zipfile.ZipFile(data / "photos.zip") as archive:
        archive.extractall(work / "photos", names)
    (work / "counts.jsonl").write_text("".join(counting), "utf-8")
    (work / "photo_qa.jsonl").write_text("".join(line for line in lines if json.loads(line)["image"] in names), "utf-8")
    for name, text in FILES.items():
        (work / name).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", default="3")
    arguments = parser.parse_args()
    copy_subset(arguments.data / "photos", arguments.work)
    os.chdir(arguments.work)
    for name in ("photos-count", "photos"):
        sweep = ["sweep", f"{name}-sweep.toml", "--seeds", arguments.seeds, "--format", "markdown"]
        if status := cli.run(["augment", f"{name}.toml"]) or cli.run(sweep):
            raise SystemExit(status)


if __name__ == "__main__":
    main()
