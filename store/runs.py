"""A run: the folder that one training leaves, and the record of what it read."""

from contextlib import suppress
from pathlib import Path

import msgspec

from unprior.store.artifacts import Record
from unprior.userio.errors import UserError
from unprior.userio.files import digest, read_json, read_versioned, write_bytes
from unprior.userio.progress import say
from unprior.userio.settings import Table, TaskName, flatten

RUNS = Path("runs")
RUN_FILE = "run.json"
METRICS_FILE = "metrics.json"
EPOCHS_FILE = "epochs.jsonl"
INCIDENTAL = ("device", "log")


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
        """What makes two runs the same run. The dataset's name, the device and the logs do not."""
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
    return record


def read_metrics(folder: Path) -> Table:
    """A finished run's metrics, with those of each evaluation on another dataset under `elsewhere`."""
    others = [read_json(path, Table) for path in sorted(folder.glob("metrics_*.json"))]
    elsewhere = {f"{one['dataset']} {one['split']}": one["metrics"] for one in others}
    return read_json(folder / METRICS_FILE, Table) | ({"elsewhere": elsewhere} if elsewhere else {})


def runs_under(folder: Path) -> list[Path]:
    """The folder itself if it is a run, else the runs in it at any depth."""
    return [folder] if (folder / RUN_FILE).is_file() else sorted(path.parent for path in folder.rglob(RUN_FILE))


def remember_run(folder: Path) -> None:
    with suppress(OSError):  # training with --out works from a read-only folder
        write_bytes(RUNS / "last", bytes(folder))


def last_run() -> Path:
    if not (RUNS / "last").is_file():
        raise UserError("No run was trained from this folder. Name one, or run `make train` first.")
    folder = Path((RUNS / "last").read_text("utf-8"))
    say(f"run: {folder} (the last one trained)")
    return folder
