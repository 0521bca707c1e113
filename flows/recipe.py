"""Recipes: TOML files with a table for each stage, and `[train]`."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from unprior.augment.recipe import Recipe
from unprior.flows.graph import BUILT_IN_STAGES
from unprior.store.artifacts import STAGE_NAME
from unprior.train.catalogue import TASKS
from unprior.train.config import check
from unprior.train.plugins import import_plugin, is_plugin
from unprior.userio import limits
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, suggest
from unprior.userio.settings import Settings, Table, merge, parse_overrides, parse_settings, parse_toml, source_files

BUILT_IN = Path(__file__).parent / "recipes"
DEFAULT_DATA = "data"
_FILE_KEYS = ("train", "val", "test", "files", "photos", "boxes")
_Url = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z][\w+.-]+://")]
_TEXT_KEYS = ("extends", "task", "data", "note")
OTHER_TABLES = ("train", "stages", "origins", "downloads", "aliases", "fallback", "scale")
_TABLES = (*dict.fromkeys(name for kinds in BUILT_IN_STAGES.values() for name in kinds), *OTHER_TABLES)


class _Download(Settings, frozen=True):
    url: _Url
    bytes: int


_FORMS: dict[str, tuple[Any, str]] = {
    "downloads": (dict[str, _Url | _Download], '"file name" = "URL"'),
    "aliases": (dict[str, list[str]], '"file name" = ["another name"]'),
    "fallback": (dict[Literal["questions", "features"], dict[str, str | Table]], "a stage with the tables to use"),
    "scale": (dict[Literal["questions", "training", "images"], int], "a number"),
}


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("[!_]*.toml"))


def _find(name: str, folder: Path) -> Path:
    """A built-in recipe's name, or a file's path from `folder`."""
    if name in built_in_recipes():
        return BUILT_IN / f"{name}.toml"
    for path in (folder / name, folder / f"{name}.toml"):
        if path.is_file():
            return path
    raise UserError(f"{name!r} is neither a recipe file nor a built-in recipe. {suggest(name, built_in_recipes())}")


def _check_keys(content: Table, where: object, inherited: Table) -> None:
    own = content.get("stages", {})
    tables = (*_TABLES, *inherited.get("stages", {}), *(own if isinstance(own, dict) else ()))
    for key, value in content.items():
        if key not in (*_TEXT_KEYS, *tables):
            raise UserError(f"{where}: unknown key {key!r}. {suggest(key, (*_TEXT_KEYS, *tables))}")
        if not isinstance(value, dict if key in tables else str):
            raise UserError(f"{where}: {key} must be " + (f"a table, [{key}]." if key in tables else "text."))
    for name, location in own.items():
        if name in (*_TEXT_KEYS, *_TABLES) or not re.match(STAGE_NAME, name) or not is_plugin(location):
            raise UserError(f'{where}: stages.{name} needs a name of its own, in lower case, and a "module:Name".')
    for key, (kind, form) in _FORMS.items():
        try:
            msgspec.convert(content.get(key, {}), kind)
        except msgspec.ValidationError as error:
            raise UserError(f"{where}: each line of [{key}] is {form}: {error}.") from None


def read_toml(path: Path) -> Table:
    try:
        with limits.nesting(path):
            return parse_toml(Member(path).text(limits.TABLE_LINE_BYTES), path)
    except tomllib.TOMLDecodeError as error:
        advice = " Write a path with / or in single quotes." * ("\\" in str(error) or "hex value" in str(error))
        raise UserError(f"{path}: {error}.{advice}") from None


def _read(path: Path, extending: Sequence[Path] = ()) -> Table:
    """A recipe's content, on top of that of the recipe it extends."""
    if path.resolve() in extending:
        raise UserError(f"{path} extends itself.")
    content = read_toml(path)
    parent = content.get("extends")
    inherited = _read(_find(parent, path.parent), [*extending, path.resolve()]) if isinstance(parent, str) else {}
    _check_keys(content, path, inherited)
    content.pop("extends", None)
    for location in content.get("stages", {}).values():
        import_plugin(location, path.parent)
    return _extended(inherited, content)


def _extended(inherited: Table, own: Table) -> Table:
    """No fallback overrides what `own` sets, or stands in for files that it names."""
    merged = merge(inherited, own)
    for stage in inherited.get("fallback", {}).keys() - own.get("fallback", {}).keys():
        tables = merged["fallback"][stage]
        tables |= {name: merge(tables[name], own[name]) for name in tables.keys() & own.keys() - {"note"}}
        if own.get(stage, {}).keys() & set(_FILE_KEYS):
            del merged["fallback"][stage]
    return merged


def _with_fallbacks(recipe: Recipe) -> Recipe:
    """Where the data folder lacks one of a stage's files, the tables under `[fallback.<stage>]` apply."""
    for stage, tables in recipe.table("fallback").items():
        named = parse_settings(recipe.table(stage), BUILT_IN_STAGES[recipe.task][stage].Settings, stage)
        files = [
            file for key in _FILE_KEYS if key in named.__struct_fields__ for file in source_files(getattr(named, key))
        ]
        if not all(recipe.has(file.path) for file in files):
            notes = recipe.stage_notes | {stage: tables.get("note", "")}
            changes = {name: table for name, table in tables.items() if name != "note"}
            recipe = replace(recipe, tables=merge(recipe.tables, changes), stage_notes=notes)
    return recipe


def load_recipe(
    recipe: str | Path, data: Path | None = None, name: str | None = None, overrides: Sequence[str] = ()
) -> Recipe:
    """`recipe` is a built-in name or a file; `overrides` are `table.key=value`."""
    path = _find(str(recipe), Path())
    changes = parse_overrides(overrides)
    content = _read(path)
    _check_keys(changes, "--set", content)
    for location in changes.get("stages", {}).values():
        import_plugin(location, path.parent)
    for own in content.get("train", {}).values():  # --set train.key beats [train.<model>] too
        for key in changes.get("train", {}) if isinstance(own, dict) else ():
            if not isinstance(own.get(key), dict):
                own.pop(key, None)
    content = _extended(content, changes)
    if (task := content.pop("task", "vqa")) not in TASKS:
        raise UserError(f"{path}: no task is named {task!r}. {suggest(task, TASKS)}")
    check(task, content.get("train", {}))
    usual = content.pop("data", DEFAULT_DATA if path.parent == BUILT_IN else "")
    arguments = [str(recipe), *(["--data", str(data)] if data else []), *(["--name", name] if name else [])]
    arguments += [part for override in overrides for part in ("--set", override)]
    folder = data or (Path() if path.parent == BUILT_IN else path.parent) / usual
    note = content.pop("note", "")
    return _with_fallbacks(Recipe(name or path.stem, task, content, folder.expanduser(), arguments, note))
