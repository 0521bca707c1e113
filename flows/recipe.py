"""Recipes: TOML files with a table for each stage, and `[train]`."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unprior.store import limits
from unprior.store.archives import Member
from unprior.store.downloads import download_path, split_checksum
from unprior.store.errors import UserError, suggest
from unprior.store.remote import is_url
from unprior.store.settings import Table, merge, parse_overrides
from unprior.train.catalogue import TASKS
from unprior.train.config import check

BUILT_IN = Path(__file__).parent / "recipes"
DEFAULT_DATA = "data"
_TEXT_KEYS = ("extends", "task", "data", "note")
_TABLES = (
    *("questions", "features", "vectors", "split", "translations", "paraphrases", "teacher", "regions"),
    *("sentences", "skipthought", "train", "origins", "downloads"),
)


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

    def table(self, name: str) -> Table:
        return self.tables.get(name, {})

    @property
    def has_features(self) -> bool:
        return bool(self.table("features").get("files") or self.table("features").get("photos"))

    @property
    def skip_missing(self) -> bool:
        return self.has_features and self.table("features").get("missing") == "skip"

    def locate(self, name: str) -> Path:
        """The path of a file that the recipe names. If only a gzipped or zipped copy is there, that one."""
        return download_path(url, self.downloads) if (url := self.url(name)) else self._local(name)

    def url(self, name: str) -> str | None:
        """Where a file is downloaded from: its name is a URL, or it is not there and `[downloads]` has one."""
        if is_url(name):
            return name
        return None if self._local(name).exists() else self.table("downloads").get(name)

    def _local(self, name: str) -> Path:
        path = self.data / Path(split_checksum(name)[0]).expanduser()
        return next((one for one in (path, Path(f"{path}.gz"), Path(f"{path}.zip")) if os.path.exists(one)), path)


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def _find(name: str, folder: Path) -> Path:
    """A built-in recipe's name, or a file's path from `folder`."""
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.toml"
    for path in (folder / name, folder / f"{name}.toml"):
        if path.is_file():
            return path
    raise UserError(f"{name!r} is neither a recipe file nor a built-in recipe. {suggest(name, built_in_recipes())}")


def _check_keys(content: Table, where: object) -> None:
    for key, value in content.items():
        if key not in (*_TEXT_KEYS, *_TABLES):
            raise UserError(f"{where}: unknown key {key!r}. {suggest(key, (*_TEXT_KEYS, *_TABLES))}")
        if not isinstance(value, dict if key in _TABLES else str):
            raise UserError(f"{where}: {key} must be " + (f"a table, [{key}]." if key in _TABLES else "text."))
    if not all(isinstance(url, str) and is_url(url) for url in content.get("downloads", {}).values()):
        raise UserError(f'{where}: each line of [downloads] is "file name" = "URL".')


def read_toml(path: Path) -> Table:
    try:
        with limits.nesting(path):
            return tomllib.loads(Member(path).text(limits.TABLE_LINE_BYTES))
    except tomllib.TOMLDecodeError as error:
        advice = " Write a path with / or in single quotes." * ("\\" in str(error) or "hex value" in str(error))
        raise UserError(f"{path}: {error}.{advice}") from None


def _read(path: Path, extending: Sequence[Path] = ()) -> Table:
    """A recipe's content, on top of that of the recipe it extends."""
    if path.resolve() in extending:
        raise UserError(f"{path} extends itself.")
    content = read_toml(path)
    _check_keys(content, path)
    if "extends" not in content:
        return content
    return merge(_read(_find(content.pop("extends"), path.parent), [*extending, path.resolve()]), content)


def load_recipe(
    recipe: str | Path, data: Path | None = None, name: str | None = None, overrides: Sequence[str] = ()
) -> Recipe:
    """`recipe` is a built-in name or a file; `overrides` are `table.key=value`."""
    path = _find(str(recipe), Path())
    changes = parse_overrides(overrides)
    _check_keys(changes, "--set")
    content: dict[str, Any] = _read(path)
    for own in content.get("train", {}).values():  # --set train.key beats [train.<model>] too
        for key in changes.get("train", {}) if isinstance(own, dict) else ():
            if not isinstance(own.get(key), dict):
                own.pop(key, None)
    content = merge(content, changes)
    if (task := content.pop("task", "vqa")) not in TASKS:
        raise UserError(f"{path}: no task is named {task!r}. {suggest(task, TASKS)}")
    check(task, content.get("train", {}))
    usual = content.pop("data", DEFAULT_DATA if path.parent == BUILT_IN else "")
    arguments = [str(recipe), *(["--data", str(data)] if data else []), *(["--name", name] if name else [])]
    arguments += [part for override in overrides for part in ("--set", override)]
    folder = data or (Path() if path.parent == BUILT_IN else path.parent) / usual
    note = content.pop("note", "")
    return Recipe(name or path.stem, task, content, folder.expanduser(), arguments, note)
