"""The main job from nothing, at full size: `make augment YES=1`, and an epoch of `make train MODEL=updn`.

    python benchmarks/rehearsal.py DATA WORK [--scale 0.01] [--texts 5000]

DATA holds VQA v2's questions in vqa2/. A server on loopback offers files in the official layouts, under the official
names. What stands in for the real thing:

- the questions are real ones, repeated until there are 658,111 on 123,287 images, and the test ids are drawn;
- the features are random, and 16 wide;
- the T5 pair translates, there is no GloVe, and the teacher and the student are small and train for one epoch.
"""

import argparse
import base64
import gzip
import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

ROOT = Path(__file__).parents[1]
SETS = {"Train": ("train2014", 443_757, 82_783), "Val": ("val2014", 214_354, 40_504)}
TEST = 219_928
REGIONS, WIDTH = 36, 16
SMALL = "vectors.glove=none translations.models=t5 teacher.hidden=32 teacher.epochs=1 train.hidden=32 train.epochs=1"


def real_questions(data: Path, most_texts: int) -> list[tuple[str, dict[str, Any]]]:
    """List each text with its annotation."""
    asked, answered = (
        json.loads(gzip.decompress(next((data / "vqa2").glob(f"*train2014_{kind}.json.gz")).read_bytes()))[kind]
        for kind in ("questions", "annotations")
    )
    text = {record["question_id"]: record["question"] for record in asked}
    kept = set(list(dict.fromkeys(text.values()))[:most_texts])
    return [(text[record["question_id"]], record) for record in answered if text[record["question_id"]] in kept]


def _write_zip(path: Path, name: str, key: str, records: Iterable[dict[str, Any]]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open(name, "w") as file:
        file.write(b'{"data_type": "mscoco", "%s": [' % key.encode())
        for number, record in enumerate(records):
            if number:
                file.write(b",")
            file.write(msgspec.json.encode(record))
        file.write(b"]}")


def write_files(real: list[tuple[str, dict[str, Any]]], served: Path, data: Path, scale: float) -> str:
    """Write the files, and return `split.expect` for the list of ids that it drew."""
    random, types, images = np.random.default_rng(0), {}, 0
    served.mkdir(parents=True, exist_ok=True)
    for part, (name, questions, photos) in SETS.items():
        count, shown = round(scale * questions), round(scale * photos)
        rows = []
        for row in range(count):
            image = images + 1 + row % shown
            rows.append(({"question_id": image * 1000 + row // shown, "image_id": image}, *real[row % len(real)]))
        asked = (ids | {"question": text} for ids, text, _ in rows)
        _write_zip(
            served / f"v2_Questions_{part}_mscoco.zip", f"v2_OpenEnded_mscoco_{name}_questions.json", "questions", asked
        )
        answered = (annotation | ids for ids, _, annotation in rows)
        _write_zip(
            served / f"v2_Annotations_{part}_mscoco.zip", f"v2_mscoco_{name}_annotations.json", "annotations", answered
        )
        types |= {str(ids["question_id"]): annotation["answer_type"] for ids, _, annotation in rows}
        images += shown
    test = random.permutation(list(types))[: round(scale * TEST)].tolist()
    listed = json.dumps({key: types[key] for key in test}).encode()
    (served / "qid2type_cpv2.json").write_bytes(listed)

    (data / "trainval_36").mkdir(parents=True, exist_ok=True)
    boxes = base64.b64encode(np.tile(np.float32([10, 10, 200, 200]), REGIONS)).decode()
    for part, ids in enumerate(np.array_split(np.arange(1, images + 1), 2)):
        with (data / "trainval_36" / f"trainval_resnet101_faster_rcnn_genome_36.tsv.{part}").open("w") as file:
            for image in ids:
                features = base64.b64encode(random.random(REGIONS * WIDTH, dtype=np.float32)).decode()
                file.write(f"{image}\t640\t480\t{REGIONS}\t{boxes}\t{features}\n")
    blob = hashlib.sha1(b"blob %d\0" % len(listed) + listed).hexdigest()
    return f"split.expect.train={len(types) - len(test)} split.expect.test={len(test)} split.expect.blob='{blob}'"


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def make(work: Path, environment: dict[str, str], *arguments: str) -> tuple[str, float, float]:
    """Run a make target. Return what it printed, its seconds, and the peak memory of its largest process in GB."""
    ready = [f"--old-file={sys.prefix}/{stamp}" for stamp in (".train", ".pipeline")]  # this environment serves
    command = ["make", "--silent", "-f", str(ROOT / "Makefile"), f"VENV={sys.prefix}", *ready, *arguments]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=work, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as process:
        printed = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"make {arguments[0]} failed.")
    print(printed, flush=True)
    return printed, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full size")
    parser.add_argument("--texts", type=int, default=5000, help="how many distinct questions are repeated")
    parser.add_argument("--set", default="", help="more settings, as for make's SET")
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    expect = write_files(
        real_questions(arguments.data, arguments.texts), work / "served", work / "data", arguments.scale
    )
    with serving(work / "served") as url:
        stand_ins = {"UNPRIOR_MIRROR": url, "SET": f"{SMALL} {expect} {arguments.set}", "no_proxy": "127.0.0.1"}
        printed, *building = make(work, stand_ins, "augment", "YES=1")
    _, *training = make(work, {}, "train", "MODEL=updn")
    for name, (seconds, memory) in {"make augment": building, "make train, one epoch": training}.items():
        print(f"{name}: {seconds:,.0f} s, {memory:.2f} GB")
    if arguments.scale == 1 and not (re.search(r"generated +1,752,732", printed) and building[1] < 4):
        raise SystemExit("The build should give 1,752,732 generated samples, in under 4 GB.")


if __name__ == "__main__":
    main()
