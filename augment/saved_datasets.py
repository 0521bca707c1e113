"""Hugging Face datasets: fetching one from the hub, and taking the photos out of its tables."""

import hashlib
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from unprior.augment.hub import downloading
from unprior.readers.cells import as_picture, image_name
from unprior.store import locks
from unprior.store.images import image_id, is_photo
from unprior.userio.arrow import arrow_records, is_shard
from unprior.userio.errors import UserError
from unprior.userio.files import digest, replacing
from unprior.userio.headers import FIELDS, ColumnFinder
from unprior.userio.progress import say
from unprior.userio.sources import files_under
from unprior.userio.tables import tables_in

HUB_DATASET = re.compile(r"hf://datasets/([^/?#]+/[^/?#]+)/?(?:\?([^#]*))?")


def fetch_dataset(url: str, target: Path) -> None:
    """`url` may end in `?config=…&split=…&revision=…`. It is saved as a folder, which is then read as any other."""
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # read on import
    import datasets

    found = HUB_DATASET.fullmatch(url)
    assert found
    options = dict(parse_qsl(found[2] or ""))
    if unknown := options.keys() - {"config", "split", "revision"}:
        raise UserError(f"{url}: a dataset takes config, split and revision, not {min(unknown)}.")
    with locks.exclusive(target.with_name(".lock")):
        if not target.exists():
            say(f"downloading {url}")
            shutil.rmtree(partial := target.with_name(".partial"), ignore_errors=True)
            with downloading(found[1]):
                loaded = datasets.load_dataset(found[1], options.pop("config", None), **options)
            loaded.save_to_disk(str(partial))
            partial.rename(target)


def holds_tables(path: Path) -> bool:
    """Whether a source of photos has them inside tables, and not as files."""
    if not path.is_dir():
        return path.suffix.lower() in (".parquet", ".arrow")
    return any(map(is_shard, names := files_under(path))) and not any(map(is_photo, names))


def unpacked(path: Path, cache: Path) -> Path:
    """A zip of the photos in the tables, written once. Each is named as the questions of its rows name it."""
    tables = tables_in(path)
    stamps = [[str(one.path.absolute()), one.path.stat().st_size, one.path.stat().st_ctime_ns] for one in tables]
    if (target := cache / "photos" / f"{path.stem}-{digest(stamps)}.zip").exists():
        return target
    found: dict[str, str] = {}

    def choose(schema: Any) -> list[str]:
        if not (pictures := [one.name for one in schema if "binary" in str(one.type)]):
            raise UserError(f"{path} has no column of images.")
        columns = ColumnFinder({"image": "image" if "image" in pictures else pictures[0]}, FIELDS)
        found.clear()
        found.update((field, name) for field, name in columns.find(schema.names).items() if field.startswith("image"))
        return list(found.values())

    seen: dict[str, bytes] = {}
    with replacing(target) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for table in tables:
            for number, record in enumerate(arrow_records(table, choose), 1):
                try:
                    fields = {field: record[name] for field, name in found.items()}
                    if content := as_picture(fields["image"])[1]:
                        name, checksum = image_id(image_name(fields)).id, hashlib.sha256(content).digest()
                        if name not in seen:
                            archive.writestr(zipfile.ZipInfo(f"{name}.jpg"), content)
                        if seen.setdefault(name, checksum) != checksum:
                            raise ValueError(f"an earlier row has another picture under the name {name}")
                except ValueError as error:
                    raise UserError(f"{table}, row {number}: {error}.") from None
        if not seen:
            raise UserError(f"{path} names its images, but does not hold them. Give the folder of the photos.")
    return target
