"""The store: a folder of artifacts, the keys that gave them, and the datasets that name them."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from unprior.store.artifacts import (
    MANIFEST,
    Artifact,
    Manifest,
    Origin,
    Record,
    Statistics,
    damage,
    read_manifest,
    seal,
)
from unprior.store.datasets import Dataset, check_name
from unprior.store.errors import UserError, suggest
from unprior.store.files import checksum, digest, read_versioned, write_bytes, write_json
from unprior.store.progress import say

Builder = Callable[[Path, Path], Statistics]
"""Writes a stage's data into its first folder. The second holds shards, and survives a crash."""


class Store:
    def __init__(self, root: str | Path | None = None) -> None:
        """`root` defaults to `UNPRIOR_STORE`, else `artifacts`. Nothing is written until something is built."""
        self.root = Path(root or os.environ.get("UNPRIOR_STORE") or "artifacts").expanduser()

    @property
    def cache(self) -> Path:
        """What can be deleted at any time: source checksums and converted models."""
        return self.root / ".cache"

    def folder(self, record: Record) -> Path:
        return self.root / record.origin.stage / record.version

    def open(self, record: Record) -> Artifact:
        if fault := damage(self.folder(record)):
            raise UserError(
                f"The store {self.root} has no whole copy of {record.origin.stage} {record.version}: {fault}.\n"
                "Name the right store with --store, or run `unprior augment` to build it again."
            )
        return Artifact(self.folder(record), record.statistics)

    def manifests(self, stage: str = "*") -> list[Manifest]:
        return [read_manifest(path.parent) for path in sorted(self.root.glob(f"{stage}/[!.]*/{MANIFEST}"))]

    def records(self, stage: str, key: str = "*") -> list[Record]:
        """Every build of a stage, or of one of its keys, from the earliest to the latest."""
        paths = self.root.glob(f"keys/{stage}/{key}/[!.]*.json")
        return sorted((read_versioned(path, Record) for path in paths), key=lambda record: record.created)

    def find(self, origin: Origin, prefer: Record | None = None) -> Record | None:
        """A whole version that this origin gave: that of `prefer` if it is one, else the latest."""
        records = self.records(origin.stage, origin.key)[::-1]
        records.sort(key=lambda record: prefer is None or record.version != prefer.version)
        return next((record for record in records if not damage(self.folder(record))), None)

    def build(self, origin: Origin, builder: Builder, force: bool = False) -> tuple[Record, bool]:
        """Build and publish an artifact. Returns its record, and False if another process got there first."""
        lock = self._lock(f"{origin.stage}-{origin.key}")
        try:
            lock.acquire(blocking=False)
        except TimeoutError:
            say(f"{origin.stage}: waiting for another command that is building it")
            lock.acquire()
        try:
            if not force and (record := self.find(origin)):
                return record, False
            work = self.root / ".work" / f"{origin.stage}-{origin.key}"
            out, shards = work / "out", work / "shards"
            shutil.rmtree(work if force else out, ignore_errors=True)
            out.mkdir(parents=True)
            shards.mkdir(exist_ok=True)
            record = seal(out, origin, builder(out, shards))
            self._publish(out, record, replace=force)
            shutil.rmtree(work)
            return record, True
        finally:
            lock.release()

    def _publish(self, out: Path, record: Record, replace: bool) -> None:
        target = self.folder(record)
        target.parent.mkdir(exist_ok=True)
        with self._lock("publish"):
            if target.exists() and (damage(target) or (replace and not _same_data(out, target))):
                target.rename(out.with_name(f"damaged-{os.getpid()}"))
            if not target.exists():
                out.rename(target)
        write_json(self.root / "keys" / record.origin.stage / record.origin.key / f"{record.version}.json", record)

    def _lock(self, name: str) -> FileLock:
        """A lock that the system releases when its process ends, however it ends."""
        (self.root / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".locks" / name)

    def dataset_names(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob("datasets/[!.]*.json"))

    def dataset(self, name: str | None = None) -> Dataset:
        """The dataset of that name; by default, the one last built."""
        names = self.dataset_names()
        if not names:
            raise UserError(f"The store {self.root} has no dataset. Build one with `make augment`, or try `make demo`.")
        if name is None:
            if not (last := self.root / "datasets" / "last").is_file():
                raise UserError(f"Name a dataset: {', '.join(names)}.")
            name = last.read_text("utf-8")
            say(f"dataset: {name} (the last one built)")
        if name not in names:
            raise UserError(f"The store {self.root} has no dataset {name!r}. {suggest(name, names)}")
        return read_versioned(self.root / "datasets" / f"{name}.json", Dataset)

    def save_dataset(self, dataset: Dataset) -> None:
        """Make `dataset` the current state of its name, and keep the earlier one."""
        folder = self.root / "datasets"
        path = folder / f"{check_name(dataset.name)}.json"
        if not path.exists() or digest(self.dataset(dataset.name)) != digest(dataset):
            with self._lock("datasets"):
                if path.exists():
                    history = folder / "history" / dataset.name
                    write_bytes(history / f"{len(list(history.glob('[!.]*.json'))) + 1:04}.json", path.read_bytes())
                write_json(path, dataset)
        with suppress(OSError):  # a read-only store that lacks nothing is no fault
            write_bytes(folder / "last", dataset.name.encode())


def _same_data(new: Path, old: Path) -> bool:
    """Whether `old` still has the content that its version stands for."""
    return all(checksum(old / name) == entry.sha256 for name, entry in read_manifest(new).files.items())
