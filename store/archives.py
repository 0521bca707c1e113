"""Streaming a user's file, whether it is plain, gzipped or zipped."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, cast

from unprior.store.errors import UserError


@dataclass(frozen=True)
class Member:
    """One file's content: a plain or gzipped file, or one file in a zip."""

    path: Path
    inner: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.inner})" if self.inner else str(self.path)

    @property
    def suffix(self) -> str:
        """The ending that tells the content's format, such as `.csv` for `a.CSV.gz`."""
        return PurePosixPath((self.inner or self.path.name).lower().removesuffix(".gz")).suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _readable(self):
            if self.inner:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.inner) as stream:
                    yield stream
            else:
                with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
                    yield cast(IO[bytes], file)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def text(self) -> str:
        try:
            return self.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError(f"{self}, line {line}: not UTF-8 text. Save the file with the UTF-8 encoding.") from None

    def size(self) -> int:
        """The content's length in bytes; for gzip, which does not record it, the file's."""
        if self.inner:
            with zipfile.ZipFile(self.path) as archive:
                return archive.getinfo(self.inner).file_size
        return self.path.stat().st_size


@contextmanager
def _readable(what: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UserError(f"{what} cannot be unpacked: {error}. Is the download complete?") from None


def is_hidden(name: str) -> bool:
    """Whether a relative path is something that a file manager or an archiver left behind."""
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def members(path: Path, pattern: str) -> list[Member]:
    """The file itself or, for a zip, the files in it whose names match the regular expression `pattern`."""
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    if path.suffix.lower() != ".zip":
        return [Member(path)]
    with _readable(path), zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if not is_hidden(name))
    if wanted := [Member(path, name) for name in names if re.search(pattern, name, re.IGNORECASE)]:
        return wanted
    raise UserError(f"{path} holds no file of the expected kind (a name that matches {pattern}).")
