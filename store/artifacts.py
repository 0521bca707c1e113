"""An artifact: an immutable folder of data, with a manifest."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from unprior.store.files import FORMAT, checksum, digest, read_versioned, sync, write_json

MANIFEST = "manifest.json"
Statistics = dict[str, Any]


class Origin(msgspec.Struct, frozen=True):
    """Everything that decides a stage's output. Paths, the clock, the device and worker counts stay out."""

    stage: str
    revision: int
    settings: dict[str, Any]
    """The stage's settings, with each file replaced by its checksum and each model by its revision."""
    inputs: dict[str, str]
    """The version of each stage that it reads."""

    @property
    def key(self) -> str:
        return digest(self)


class Record(msgspec.Struct, frozen=True):
    """That one origin gave one version. Several origins may give the same version, and the reverse."""

    format: int
    version: str
    origin: Origin
    statistics: Statistics
    created: datetime


class FileEntry(msgspec.Struct, frozen=True):
    size: int
    sha256: str


class Manifest(Record, frozen=True):
    """The record of the build that first gave this version, and the files."""

    files: dict[str, FileEntry]


@dataclass(frozen=True)
class Artifact:
    """A stage's data, as the next stage or the trainer reads it."""

    path: Path
    statistics: Statistics = field(default_factory=dict)


def seal(folder: Path, origin: Origin, statistics: Statistics) -> Record:
    """Write the manifest of a finished folder. The version is a hash of the data alone."""
    files = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        sync(path)
        files[path.relative_to(folder).as_posix()] = FileEntry(path.stat().st_size, checksum(path))
    record = Record(FORMAT, digest(files), origin, statistics, datetime.now(UTC))
    write_json(folder / MANIFEST, Manifest(**msgspec.structs.asdict(record), files=files))
    return record


def read_manifest(folder: Path) -> Manifest:
    return read_versioned(folder / MANIFEST, Manifest)


def damage(folder: Path) -> str | None:
    """What is wrong with an artifact, going by its files' sizes. Zarr would read a missing chunk as zeros."""
    if not (folder / MANIFEST).is_file():
        return f"{folder / MANIFEST} is missing"
    for name, entry in read_manifest(folder).files.items():
        path = folder / name
        if not path.is_file():
            return f"{path} is missing"
        if (size := path.stat().st_size) != entry.size:
            return f"{path} has {size:,} bytes, not {entry.size:,}"
    return None
