"""Checksums of users' files, remembered so that a rerun does not read them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from unprior.store.archives import is_hidden
from unprior.store.errors import UserError
from unprior.store.files import checksum, digest, read_json, write_bytes
from unprior.store.progress import say

_Known = dict[str, tuple[int, int, int, str]]
_LARGE = 1 << 30


def files_under(folder: Path) -> list[str]:
    """The sorted relative paths of a folder's files, at any depth, without hidden ones."""
    names = []
    for parent, _, files in os.walk(folder, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names += [prefix + name for name in files]
    return sorted(name for name in names if not is_hidden(name))


class SourceChecksums:
    """A file is read again only if its size, modification time or change time differs."""

    def __init__(self, cache: Path) -> None:
        self._path = cache / "sources.json"
        self._known: _Known = {}
        self._changed = False
        with suppress(FileNotFoundError, UserError):
            self._known = read_json(self._path, _Known)

    def of(self, path: Path, wanted: Callable[[str], bool] = lambda _: True) -> str:
        """The checksum of a file, or a hash of the names and contents of a folder's `wanted` files."""
        base = os.path.abspath(path)
        if not path.is_dir():
            return self._file(base)
        return digest([(name, self._file(f"{base}/{name}")) for name in files_under(path) if wanted(name)])

    def _file(self, path: str) -> str:
        status = os.stat(path)
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if path not in self._known or self._known[path][:3] != stamp:
            if status.st_size > _LARGE:
                say(f"reading {path} ({status.st_size / 1e9:.1f} GB) once, for its checksum")
            self._known[path] = (*stamp, checksum(Path(path)))
            self._changed = True
        return self._known[path][3]

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):  # on a read-only store the files are simply read again
                write_bytes(self._path, msgspec.json.encode(self._known))
            self._changed = False
