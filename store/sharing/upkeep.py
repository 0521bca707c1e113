"""`verify` and `gc`."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import msgspec

from unprior.store.artifacts import faults, mark_damaged
from unprior.store.datasets import Dataset
from unprior.store.runs import RETIRED_FILE, RUNS, read_run, retire, run_faults, runs_under
from unprior.store.store import Store
from unprior.userio.errors import Damaged, UserError
from unprior.userio.files import read_versioned
from unprior.userio.progress import progress


class Verification(msgspec.Struct, frozen=True):
    artifacts: int
    faults: list[str]


class Unused(msgspec.Struct, frozen=True):
    path: str
    """Within the store."""
    bytes: int


def _known_runs(store: Store, folders: Iterable[Path]) -> set[Path]:
    found = {run.resolve(): run for folder in (*store.known_runs(), RUNS, *folders) for run in runs_under(folder)}
    return set(found.values())


def _run_fault(store: Store, run: Path, dataset: str | None, damaged: set[Path]) -> str | None:
    try:
        record = read_run(run)
    except UserError as error:
        return str(error).rstrip(".") if isinstance(error, Damaged) or any(run_faults(run)) else None
    read = [f"{stage} {one.version}" for stage, one in record.stages.items() if store.folder(one) in damaged]
    own = next(run_faults(run), None) if dataset in (None, record.dataset) else None
    return f"it read {read[0]}, which is damaged" if read else own


def verify(store: Store, name: str | None = None) -> Verification:
    """Check every checksum of a dataset, or of the whole store. A damaged version then counts as absent.

    The known runs are checked too. One that is damaged, or that read a damaged version, is retired.
    """
    found: list[str] = []
    damaged: set[Path] = set()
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
                damaged |= {folder} if own and folder.exists() else set()
                advance(1)
        for run in sorted(_known_runs(store, ())):
            if not (run / RETIRED_FILE).exists() and (fault := _run_fault(store, run, name, damaged)):
                retire(run, fault)
                found.append(f"{run} is retired, and will be trained anew: {fault}")
    return Verification(len(folders), found)


def _used(store: Store, run_folders: Iterable[Path]) -> Iterator[Path]:
    """A dataset or a run that cannot be read stops `gc`, which then does not know what it uses."""
    for path in store.root.glob("datasets/**/[!.]*.json"):
        yield from map(store.folder, read_versioned(path, Dataset).stages.values())
    for run in _known_runs(store, run_folders):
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
