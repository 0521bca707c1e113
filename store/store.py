"""The store: a folder of artifacts, the keys that gave them, and the datasets that name them."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from unprior.store import locks
from unprior.store.artifacts import (
    Artifact,
    Manifest,
    Origin,
    Record,
    Statistics,
    damage,
    faults,
    mark_damaged,
    read_manifest,
    seal,
)
from unprior.store.columns import Declaration
from unprior.store.datasets import Dataset, check_name
from unprior.userio.errors import Damaged, UserError, suggest
from unprior.userio.files import as_json, digest, read_versioned, write_bytes, write_json
from unprior.userio.progress import say

if TYPE_CHECKING:
    from unprior.store.corpus import Corpus

Builder = Callable[[Path, Path], Statistics]
"""Writes a stage's data into its first folder. The second holds shards, and survives a crash."""
_CHECKED_ON_OPENING = 256 << 20
_ANY_VERSION = "[0-9a-f]" * 16


class Store:
    def __init__(self, root: str | Path | None = None) -> None:
        """`root` defaults to `UNPRIOR_STORE`, else `artifacts`. Nothing is written until something is built."""
        self.root = Path(root or os.environ.get("UNPRIOR_STORE") or "artifacts").expanduser()

    @property
    def cache(self) -> Path:
        """What can be deleted at any time: source checksums, downloads and converted models."""
        return self.root / ".cache"

    def in_use(self, writing: bool = False) -> AbstractContextManager[None]:
        """While a command is in this block, `gc` deletes nothing."""
        if writing:
            self.root.mkdir(parents=True, exist_ok=True)
        return locks.shared(self.root / ".locks" / "store")

    def alone(self) -> AbstractContextManager[None]:
        refusal = (
            f"Another command is working on the store {self.root}. Nothing was deleted; try again when it is done."
        )
        return locks.alone(self.root / ".locks" / "store", refusal)

    def folder(self, record: Record) -> Path:
        return self.root / record.origin.stage / record.version

    def folders(self) -> list[Path]:
        """Those of all artifacts, whole or not. A folder that the store did not make is none of them."""
        stages = [path.name for path in self.root.glob("keys/*")]
        return sorted(path for stage in stages for path in self.root.glob(f"{stage}/{_ANY_VERSION}") if path.is_dir())

    def has(self, record: Record) -> bool:
        return not damage(self.folder(record))

    def open(self, record: Record, thorough: bool = False) -> Artifact:
        """It checks the checksums of all but the largest files, and with `thorough`, before long work, of all."""
        folder = self.folder(record)
        if not (fault := damage(folder)) and (fault := next(faults(folder, thorough, _CHECKED_ON_OPENING), None)):
            mark_damaged(folder, fault)  # so that `augment` and `pull` replace it
        if fault:
            raise UserError(
                f"The store {self.root} has no whole copy of {record.origin.stage} {record.version}: {fault}.\n"
                + record.advice
                + "\n`unprior verify` checks the whole store." * folder.exists()
            )
        return Artifact(self.folder(record), record.statistics, record.declaration)

    def corpus(self, records: Mapping[str, Record], skip_missing: bool = False, thorough: bool = False) -> "Corpus":
        """Those stages of a dataset or a run, opened and joined by question."""
        from unprior.store.corpus import Corpus

        return Corpus({stage: self.open(record, thorough) for stage, record in records.items()}, skip_missing)

    def manifests(self) -> list[Manifest]:
        """Those of the whole artifacts."""
        return [read_manifest(folder) for folder in self.folders() if not damage(folder)]

    def records(self, stage: str, key: str = "*") -> list[Record]:
        """Every build of a stage, or of one of its keys, from the earliest to the latest."""
        found = []
        for path in self.root.glob(f"keys/{stage}/{key}/[!.]*.json"):
            with suppress(Damaged):  # the stage is then built again, which writes the record anew
                found.append(read_versioned(path, Record))
        return sorted(found, key=lambda record: record.created)

    def find(self, origin: Origin, prefer: Record | None = None) -> Record | None:
        """A whole version that this origin gave: that of `prefer` if it is one, else the latest."""
        records = self.records(origin.stage, origin.key)[::-1]
        if prefer:
            records = [prefer] * (prefer.origin.key == origin.key) + records
            records.sort(key=lambda record: record.version != prefer.version)
        return next((record for record in records if self.has(record)), None)

    @contextmanager
    def work_folder(self, name: str) -> Iterator[Path]:
        """A folder that one process at a time works in. It stays if the work fails, for the next try."""
        with locks.exclusive(self.root / ".locks" / name, waiting_for=name):
            yield (work := self.root / ".work" / name)
            shutil.rmtree(work, ignore_errors=True)

    def build(
        self, origin: Origin, builder: Builder, force: bool = False, declaration: Declaration | None = None
    ) -> tuple[Record, bool]:
        """Build and publish an artifact. Returns its record, and False if another process got there first."""
        with self.work_folder(f"{origin.stage}-{origin.key}") as work:
            if not force and (record := self.find(origin)):
                return record, False
            out, shards, forced = work / "out", work / "shards", work / "forced"
            # The shards of a forced build that was cut off owe nothing to what is stored, so they stay too.
            shutil.rmtree(work if force and not forced.exists() else out, ignore_errors=True)
            out.mkdir(parents=True)
            shards.mkdir(exist_ok=True)
            if force:
                forced.touch()
            try:
                record = seal(out, origin, builder(out, shards), declaration)
            except BaseException:
                shutil.rmtree(out, ignore_errors=True)  # which frees a full disk
                raise
            self.publish(out, record, replace=force)
            return record, True

    def publish(self, out: Path, record: Record, replace: bool) -> None:
        """Move a sealed folder into place. A damaged copy gives way; `replace` goes by checksums to find out."""
        target = self.folder(record)
        target.parent.mkdir(exist_ok=True)
        self.publish_key(record)  # a key whose artifact is not there counts for nothing, so it can go first
        with locks.exclusive(self.root / ".locks" / "publish"):
            if target.exists() and (damage(target) or (replace and any(faults(target, checksums=True)))):
                target.rename(out.with_name(f"damaged-{uuid.uuid4().hex}"))
            if not target.exists():
                mark_damaged(target, None)
                out.rename(target)

    def publish_key(self, record: Record) -> None:
        path = self.root / record.key_path
        if not path.exists() or path.read_bytes() != as_json(record):
            write_json(path, record)

    def dataset_names(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob("datasets/[!.]*.json"))

    def dataset(self, name: str | None = None) -> Dataset:
        """The dataset of that name; by default, the one last built or pulled. NAME@N is its Nth state."""
        names = self.dataset_names()
        if not names:
            raise UserError(f"The store {self.root} has no dataset. Build one with `make augment`, or try `make demo`.")
        if name is None:
            if not (last := self.root / "datasets" / "last").is_file():
                raise UserError(f"Name a dataset: {', '.join(names)}.")
            name = last.read_text("utf-8", "replace")
            say(f"dataset: {name} (the last one built or pulled)")
        name, marked, number = name.partition("@")
        if name not in names:
            raise UserError(f"The store {self.root} has no dataset {name!r}. {suggest(name, names)}")
        states = self.states(name)
        if marked and number not in map(str, states):
            raise UserError(
                f"{name!r} has no state {number!r}. It has {', '.join(map(str, states))}; see `unprior ls`."
            )
        return read_versioned(states[int(number) if marked else max(states)], Dataset)

    def states(self, name: str) -> dict[int, Path]:
        """The file of each state of a dataset, by its number. The last is the current one."""
        history = self.root / "datasets" / "history" / name
        earlier = {int(path.stem): path for path in sorted(history.glob("[0-9]*.json")) if path.stem.isdigit()}
        return earlier | {max(earlier, default=0) + 1: self.root / "datasets" / f"{name}.json"}

    def find_dataset(self, name: str) -> Dataset | None:
        """None if the name is free, or its file is damaged."""
        with suppress(Damaged):
            return self.dataset(name) if check_name(name) in self.dataset_names() else None
        return None

    def save_dataset(self, dataset: Dataset) -> None:
        """Make `dataset` the current state of its name, and keep the earlier one."""
        folder = self.root / "datasets"
        if digest(current := self.find_dataset(dataset.name)) != digest(dataset):
            # A read-only store that lacks nothing is no fault.
            harmless = [OSError] * bool(current and not current.differences(dataset))
            with suppress(*harmless), locks.exclusive(self.root / ".locks" / "datasets"):
                if (earlier := self.find_dataset(dataset.name)) and digest(earlier) != digest(dataset):
                    write_json(folder / "history" / dataset.name / f"{max(self.states(dataset.name)):04}.json", earlier)
                write_json(folder / f"{dataset.name}.json", dataset)
        with suppress(OSError):
            write_bytes(folder / "last", dataset.name.encode())

    def remember_run(self, folder: Path) -> None:
        """So that `gc` keeps what the run reads."""
        with suppress(OSError):  # a read-only store trains
            write_bytes(self.root / ".runs" / digest(str(folder.resolve())), bytes(folder.resolve()))

    def known_runs(self) -> list[Path]:
        return [Path(os.fsdecode(path.read_bytes())) for path in self.root.glob(".runs/[!.]*")]
