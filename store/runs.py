"""A run: the folder that one training leaves, and the record of what it read."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from unprior.store.artifacts import FileName, Record
from unprior.store.card import CARD_FILE
from unprior.userio.errors import Damaged, UserError
from unprior.userio.files import as_json, checksum, digest, read_json, read_versioned, write_bytes, write_json
from unprior.userio.progress import say
from unprior.userio.settings import Table, TaskName, flatten

RUNS = Path("runs")
RUN_FILE = "run.json"
METRICS_FILE = "metrics.json"
EPOCHS_FILE = "epochs.jsonl"
CHECKSUMS_FILE = "checksums.json"
RETIRED_FILE = "retired.txt"
_LAST = RUNS / ".last"
INCIDENTAL = ("device", "log", "watch")


class RunRecord(msgspec.Struct, frozen=True):
    format: int
    dataset: str
    task: TaskName
    model: str
    method: str
    settings: Table
    stages: dict[str, Record]
    skip_missing: bool
    note: str = ""
    code: dict[str, str] = {}
    """The revision of its model and of its method, where that is not the first; of a user's own, its source's hash."""

    def identity(self) -> Table:
        """What makes two runs the same run. The dataset's name, the device and what is logged do not."""
        settings = {key: value for key, value in self.settings.items() if key not in INCIDENTAL}
        versions = {stage: record.version for stage, record in self.stages.items()}
        described = {"model": self.model, "method": self.method, "train": settings, "version of": versions}
        described["code of"] = self.code
        return flatten(msgspec.json.decode(msgspec.json.encode(described)))

    def default_folder(self) -> Path:
        name = f"{self.model}-{self.method}-s{self.settings['seed']}-{digest(self.identity())[:8]}"
        return RUNS / self.dataset / name.replace(":", ".")

    def differences(self, wanted: "RunRecord") -> list[str]:
        have, want = self.identity(), wanted.identity()
        return [
            f"{key.replace(' of.', ' of ')}: {have.get(key, 'none')} there, {want.get(key, 'none')} now"
            for key in have | want
            if have.get(key) != want.get(key)
        ]


def read_run(folder: Path) -> RunRecord:
    if not (folder / RUN_FILE).is_file():
        raise UserError(f"{folder} is not a run: it has no {RUN_FILE}. `unprior train` prints the folder of each run.")
    return read_versioned(folder / RUN_FILE, RunRecord)


def read_finished_run(folder: Path) -> RunRecord:
    record = read_run(folder)
    if not (folder / METRICS_FILE).exists():
        raise UserError(f"{folder} has not finished training. The command that started it resumes it.")
    if (folder / RETIRED_FILE).exists():
        reason = (folder / RETIRED_FILE).read_text("utf-8", "replace")
        raise UserError(f"{folder} is retired: {reason}. The command that trained it trains it anew.")
    if fault := next(run_faults(folder), None):
        raise Damaged(f"{fault}.")
    return record


def is_finished(folder: Path) -> bool:
    return (folder / METRICS_FILE).exists() and not (folder / RETIRED_FILE).exists()


def finish_run(folder: Path, metrics: Table) -> None:
    """Write the checksums of all that is read of a finished run, and last the metrics, which mark it as finished."""
    names = [
        RUN_FILE,
        EPOCHS_FILE,
        CARD_FILE,
        *(f"{name}.safetensors" for name in ("weights", "predictions_val", "predictions_test")),
    ]
    checksums = {name: checksum(folder / name) for name in names if (folder / name).exists()}
    write_json(folder / CHECKSUMS_FILE, checksums | {METRICS_FILE: hashlib.sha256(as_json(metrics)).hexdigest()})
    write_json(folder / METRICS_FILE, metrics)


def run_faults(folder: Path) -> Iterator[str]:
    """A finished run's missing or damaged files. A run of format 1 has no checksums."""
    try:
        path = folder / CHECKSUMS_FILE
        expected = read_json(path, dict[FileName, str]) if path.exists() and (folder / METRICS_FILE).exists() else {}
    except Damaged as error:
        yield str(error).rstrip(".")
        return
    for name, one in expected.items():
        if not (folder / name).is_file() or checksum(folder / name) != one:
            yield f"{folder / name} is missing or damaged: it does not match {path}"


def retire(folder: Path, reason: str) -> None:
    with suppress(OSError):  # a read-only run is still named
        write_bytes(folder / RETIRED_FILE, reason.encode())


def set_aside(folder: Path) -> None:
    """Move a retired run's files into a hidden folder within it, which makes room to train it anew."""
    kept = Path(tempfile.mkdtemp(prefix=".retired-", dir=folder))
    for path in sorted(folder.glob("[!.]*"), key=lambda path: path.name == RETIRED_FILE):
        path.rename(kept / path.name)


def read_metrics(folder: Path) -> Table:
    """A finished run's metrics, with those of each evaluation on another dataset under `elsewhere`."""
    read_finished_run(folder)
    others = [read_json(path, Table) for path in sorted(folder.glob("metrics_*.json"))]
    elsewhere = {f"{one['dataset']} {one['split']}": one["metrics"] for one in others}
    return read_json(folder / METRICS_FILE, Table) | ({"elsewhere": elsewhere} if elsewhere else {})


def runs_under(folder: Path) -> list[Path]:
    """The folder itself if it is a run, else the runs in it at any depth."""
    return (
        [folder]
        if (folder / RUN_FILE).is_file()
        else sorted(path.parent for path in folder.rglob(RUN_FILE) if not path.parent.name.startswith(".retired-"))
    )


def remember_run(folder: Path) -> None:
    with suppress(OSError):  # training with --out works from a read-only folder
        write_bytes(_LAST, bytes(folder))


def free_the_name_last() -> None:
    """Format 1 kept the last run's path in `runs/last`, where the runs of a dataset of that name belong."""
    with suppress(OSError):
        if (RUNS / "last").is_file():
            (RUNS / "last").rename(_LAST)


def last_run() -> Path:
    if not (path := next(filter(Path.is_file, (RUNS / "last", _LAST)), None)):
        raise UserError("No run was trained from this folder. Name one, or run `make train` first.")
    folder = Path(os.fsdecode(path.read_bytes()))
    say(f"run: {folder} (the last one trained)")
    return folder
