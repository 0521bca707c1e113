"""`verify` and `gc`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import msgspec

from unprior.store.artifacts import faults, mark_damaged
from unprior.store.datasets import Dataset
from unprior.store.runs import RUNS, read_run, runs_under
from unprior.store.store import Store
from unprior.userio.errors import Damaged
from unprior.userio.files import read_versioned
from unprior.userio.progress import progress


class Verification(msgspec.Struct, frozen=True):
    artifacts: int
    faults: list[str]


class Unused(msgspec.Struct, frozen=True):
    path: str
    """Within the store."""
    bytes: int


def verify(store: Store, name: str | None = None) -> Verification:
    """Check every checksum of a dataset, or of the whole store. A damaged version then counts as absent."""
    found: list[str] = []
    folders = set() if name else set(store.folders())
    with store.in_use():
        for one in [name] if name else store.dataset_names():
            try:
                folders |= set(map(store.folder, store.dataset(one).stages.values()))
            except Damaged as error:
                found.append(str(error))
        with progress("verify", len(folders)) as advance:
            for folder in sorted(folders):
                own = list(faults(folder, checksums=True))
                mark_damaged(folder, own[0] if own else None)
                found += own
                advance(1)
    return Verification(len(folders), found)


def _used(store: Store, run_folders: Iterable[Path]) -> Iterator[Path]:
    """A dataset or a run that cannot be read stops `gc`, which then does not know what it uses."""
    for path in store.root.glob("datasets/**/[!.]*.json"):
        yield from map(store.folder, read_versioned(path, Dataset).stages.values())
    for run in {run for folder in (*store.known_runs(), RUNS, *run_folders) for run in runs_under(folder)}:
        yield from map(store.folder, read_run(run).stages.values())


def collect(store: Store, delete: bool = False, run_folders: Iterable[Path] = ()) -> list[Unused]:
    """The artifacts that no dataset, earlier state of one or known run uses, and the shards of unfinished work."""
    with store.alone() if delete else nullcontext():
        folders = sorted(set(store.folders()) - set(_used(store, run_folders))) + sorted(store.root.glob(".work/*"))
        unused = [
            Unused(
                one.relative_to(store.root).as_posix(),
                sum(file.stat().st_size for file in one.rglob("*") if file.is_file()),
            )
            for one in folders
        ]
        for folder in folders if delete else ():
            for key in store.root.glob(f"keys/{folder.parent.name}/*/{folder.name}.json"):
                key.unlink()
            trash = store.root / ".work" / f"deleting-{folder.name}"
            trash.parent.mkdir(exist_ok=True)
            shutil.rmtree(trash, ignore_errors=True)
            shutil.rmtree(folder.rename(trash))  # one rename, so that no half-deleted artifact is ever seen
            mark_damaged(folder, None)
    return unused
