"""A recipe as its stages see it: their tables, and where its files are."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from unprior.store.sharing.downloads import download_path, split_checksum, url_name
from unprior.store.sharing.remote import is_url
from unprior.userio.archives import names_in
from unprior.userio.settings import Table


@dataclass(frozen=True)
class Recipe:
    name: str
    task: str
    tables: dict[str, Table]
    data: Path
    """The folder that the recipe's paths are relative to."""
    arguments: list[str]
    """The command-line arguments that load this recipe again."""
    note: str = ""
    downloads: Path = Path("downloads")
    """The folder that holds what came from URLs."""
    stage_notes: dict[str, str] = field(default_factory=dict)
    """Remarks that hold once a stage is built."""

    def table(self, name: str) -> Table:
        return self.tables.get(name, {})

    @property
    def has_features(self) -> bool:
        return any(self.table("features").get(key) for key in ("files", "photos", "boxes"))

    @property
    def trains(self) -> bool:
        """With only test questions, it makes a dataset to evaluate on."""
        return bool(self.table("questions").get("train") or not self.table("questions").get("test"))

    @property
    def skip_missing(self) -> bool:
        return self.has_features and self.table("features").get("missing") == "skip"

    def locate(self, name: str) -> Path:
        """The path of a file that the recipe names. If only a copy under another name is there, that one."""
        return download_path(url, self.downloads) if (url := self.url(name)) else self._local(name)

    def url(self, name: str) -> str | None:
        """Where a file is downloaded from: its name is a URL, or it is not there and `[downloads]` has one."""
        if is_url(name):
            return name
        entry = None if self._local(name).exists() else self.table("downloads").get(name)
        url = entry["url"] if isinstance(entry, dict) else entry
        if url and (mirror := os.environ.get("UNPRIOR_MIRROR")):
            return f"{mirror.rstrip('/')}/{url_name(url)}" + "".join(url.partition("#")[1:])
        return url

    def download_size(self, name: str) -> int | None:
        """Its bytes, where `[downloads]` states them, as the built-in recipes do. Such a download needs consent."""
        entry = self.table("downloads").get(name)
        return entry["bytes"] if isinstance(entry, dict) else None

    def _local(self, name: str) -> Path:
        """People keep a file packed or unpacked, under its own name or under that of the download that held it."""
        entry, own = self.table("downloads").get(name), Path(split_checksum(name)[0]).expanduser()
        names = [own, *map(Path, self.table("aliases").get(name, ()))]
        names += [Path(url_name(entry["url"]))] if isinstance(entry, dict) else []
        places = []
        for path in (self.data / one for one in names):
            places += [path, Path(f"{path}.gz"), Path(f"{path}.zip")]
            if path.suffix == ".zip":
                folder = path.with_suffix("")
                places += [folder / own.name, *[folder] * (own.suffix in ("", ".zip") and os.path.isdir(folder))]
        return next(filter(os.path.exists, places), self.data / own)

    def inner(self, name: str) -> str:
        """For a file that is found in a zip of another name, beside others: the pattern of its name in there."""
        path, own = self.locate(name), PurePosixPath(name).name
        is_among = path.suffix == ".zip" and path.is_file() and len(names := names_in(path)) > 1
        return rf"(^|/){re.escape(own)}$" if is_among and own in (PurePosixPath(one).name for one in names) else ""

    def has(self, name: str) -> bool:
        """Whether a file is there, or can be fetched."""
        return bool(self.url(name)) or self.locate(name).exists()
