"""`push`: copying a dataset to a remote. Files go first, each manifest after its files, and the name last."""

import base64
import hashlib
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from unprior.store.artifacts import MANIFEST, FileEntry, Record, read_manifest
from unprior.store.datasets import Dataset, check_name
from unprior.store.sharing.pull import Transfer, check_free, check_without, copy_in, omission, place, remote_dataset
from unprior.store.sharing.remote import CHUNK, Remote, reaching
from unprior.store.store import Store
from unprior.userio.errors import UserError
from unprior.userio.files import as_json, checksum
from unprior.userio.progress import progress

PART_BYTES = 128 << 20
MOST_PARTS = {"gs": 32}
"""How many parts one request may join, where a store allows fewer than S3's 10,000."""


def _has_the_tag(source: Path, info: Mapping[str, Any]) -> bool:
    """Whether an object's own checksum is the file's: its MD5 or, for S3's joined parts, the MD5 of theirs."""
    tag = str(info.get("ETag", "")).strip('"') or base64.b64decode(info.get("md5Hash", "")).hex()
    if not tag:
        return False
    expected, is_joined, _ = tag.partition("-")
    found = hashlib.md5(usedforsecurity=False)
    with source.open("rb") as file:
        while part := file.read(PART_BYTES):
            found.update(hashlib.md5(part, usedforsecurity=False).digest() if is_joined else part)
    return found.hexdigest() == expected


def _has(remote: Remote, name: str, size: int, sha256: str | None = None, source: Path | None = None) -> bool:
    """With `sha256` the file is read back, unless the remote's checksum is that of an intact `source`."""
    with suppress(FileNotFoundError):
        if (info := remote.files.info(remote.path(name)))["size"] == size:
            if sha256 is None or (source and _has_the_tag(source, info)):
                return True
            with remote.files.open(remote.path(name), "rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest() == sha256
    return False


def _write(remote: Remote, name: str, content: bytes) -> None:
    """An object store shows a file only when it is whole. Any other file system gets a rename."""
    path = remote.path(name)
    if hasattr(remote.files, "merge"):
        remote.files.pipe_file(path, content, **({"chunksize": PART_BYTES} if "s3" in remote.files.protocol else {}))
    else:
        remote.files.makedirs(path.rpartition("/")[0], exist_ok=True)
        remote.files.pipe_file(f"{path}.partial", content)
        remote.files.mv(f"{path}.partial", path)


def _upload(source: Path, remote: Remote, name: str, entry: FileEntry, advance: Callable[[int], None]) -> None:
    """A large file goes in parts, which the other side joins, so that a broken push repeats one part at most."""
    if entry.size <= PART_BYTES:
        _write(remote, name, source.read_bytes())
        return advance(entry.size)
    with source.open("rb") as file:
        if not hasattr(remote.files, "merge"):
            remote.files.makedirs(remote.path(name).rpartition("/")[0], exist_ok=True)
            with remote.files.open(remote.path(name), "wb") as stream:
                shutil.copyfileobj(file, stream, CHUNK)
            return advance(entry.size)
        parts = {start: f".work/{entry.sha256}/{start}" for start in range(0, entry.size, PART_BYTES)}
        for start, part in parts.items():
            if not _has(remote, part, size := min(PART_BYTES, entry.size - start)):
                file.seek(start)
                _write(remote, part, file.read(size))
            advance(size)
    _join(remote, list(map(remote.path, parts.values())), remote.path(name))


def _join(remote: Remote, parts: list[str], whole: str) -> None:
    most = min(MOST_PARTS.get(protocol, 10_000) for protocol in remote.files.protocol)
    if len(parts) > most:
        groups = {f"{parts[start]}+": parts[start : start + most] for start in range(0, len(parts), most)}
        for path, group in groups.items():
            remote.files.merge(path, group)
        _join(remote, list(groups), whole)
    else:
        remote.files.merge(whole, parts)
    remote.files.rm(parts)


def _send(folder: Path, record: Record, remote: Remote, thorough: bool) -> int | None:
    """Returns the bytes that it sent; None if the remote has the artifact."""
    manifest, sent = read_manifest(folder), 0
    names = {f"{place(record)}/{name}": entry for name, entry in manifest.files.items()}
    is_published = remote.read(f"{place(record)}/{MANIFEST}") is not None
    if is_published and all(
        _has(remote, name, one.size, one.sha256 if thorough else None) for name, one in names.items()
    ):
        return None
    if is_published:
        remote.files.rm_file(remote.path(f"{place(record)}/{MANIFEST}"))
    with progress(record.origin.stage, manifest.size) as advance:
        for (name, entry), source in zip(names.items(), map(folder.joinpath, manifest.files), strict=True):
            is_whole = checksum(source) == entry.sha256
            if _has(remote, name, entry.size, entry.sha256, source if is_whole else None):
                advance(entry.size)
                continue
            if not is_whole:
                raise UserError(f"{source} is damaged, so it was not sent. Run `unprior verify`.")
            _upload(source, remote, name, entry, advance)
            if not _has(remote, name, entry.size, entry.sha256, source):
                raise UserError(f"{remote.path(name)} arrived damaged. The same command sends it again.")
            sent += entry.size
    _write(remote, f"{place(record)}/{MANIFEST}", (folder / MANIFEST).read_bytes())
    return sent


def _to_objects(store: Store, dataset: Dataset, remote: Remote, without: Collection[str], force: bool) -> Transfer:
    if not force:
        check_free(remote_dataset(remote, dataset.name), dataset, remote.url)
    dataset = msgspec.structs.replace(dataset, state=0)  # each store numbers the states for itself
    transfer = Transfer(dataset.name, {})
    for stage, record in dataset.stages.items():
        if stage in without:
            _write(remote, omission(record), b"\n")
            transfer.stages[stage] = "left out"
            continue
        sent = _send(store.folder(record), record, remote, thorough=force)
        _write(remote, record.key_path, as_json(record))
        transfer.stages[stage], transfer.bytes = "present" if sent is None else "copied", transfer.bytes + (sent or 0)
    if not force:  # someone else may have taken the name meanwhile
        check_free(remote_dataset(remote, dataset.name), dataset, remote.url)
    name = f"datasets/{dataset.name}.json"
    if (earlier := remote.read(name)) not in (None, as_json(dataset)) and earlier:
        _write(remote, f"datasets/history/{dataset.name}/{hashlib.sha256(earlier).hexdigest()[:16]}.json", earlier)
    _write(remote, name, as_json(dataset))
    return transfer


def push(
    store: Store,
    dataset: Dataset,
    remote: Remote,
    without: Collection[str] = (),
    force: bool = False,
    rename: str | None = None,
) -> Transfer:
    """`force` replaces a name that means something else, and checks the checksums of what is already there."""
    if remote.is_http:
        raise UserError(f"{remote.url}: HTTP is for reading. Push to the folder that the server serves, or to S3.")
    dataset = msgspec.structs.replace(dataset, name=check_name(rename or dataset.name))
    check_without(dataset, without)
    with store.in_use():
        for stage in dataset.stages.keys() - set(without):
            store.open(dataset.stages[stage])
        if remote.folder:
            with (target := Store(remote.folder)).in_use(writing=True):
                return copy_in(Remote(str(store.root.absolute())), dataset, target, without, force)
        with reaching(remote.url):
            return _to_objects(store, dataset, remote, without, force)
