"""A new user's first run on 200 photos, as each version's README tells it: build, train and score."""

import gzip
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from measuring import Row, timed
from speed_epochs import RELEASE, ROOT, unpack_release

PHOTOS = 200
RECIPE = 'extends = "vqa-photos"\nquestions.train = ["../questions.jsonl"]\nfeatures.photos = ["../photos"]\n'


def write_data(data: Path, work: Path) -> int:
    with zipfile.ZipFile(data / "photos" / "photos.zip") as archive:
        names = sorted(archive.namelist())[:PHOTOS]
        archive.extractall(work / "photos", names)
    with gzip.open(data / "photos" / "questions.jsonl.gz") as lines:
        records = [record for record in map(json.loads, lines) if record["image"] in names]
    rows = ({key: record[key] for key in ("image", "question", "answer")} for record in records)
    (work / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return len(records)


def first_run(tree: Path, folder: Path, options: Sequence[str]) -> None:
    folder.mkdir()
    (folder / "mine.toml").write_text(RECIPE, "utf-8")
    for arguments in (["augment", "mine.toml", *options], ["train"], ["eval"]):
        command, environment = [sys.executable, "-m", "unprior", *arguments], os.environ | {"PYTHONPATH": str(tree)}
        subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def measure(data: Path, work: Path) -> Iterator[Row]:
    questions = write_data(data, work)
    before, _ = timed(first_run, unpack_release(work / "release"), work / "before", [])
    now, _ = timed(first_run, ROOT, work / "now", ["--for=aligned"])
    label = f"a first run on {PHOTOS} photos with {questions:,} questions; against {RELEASE}"
    yield Row(label, f"{before:.0f} s", f"{now:.0f} s", f"{before / now:.1f}×")
