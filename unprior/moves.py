"""Keeps the imports of earlier releases working. `moves.toml` says where each name that moved is now."""

import sys
import tomllib
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

Places = dict[str, tuple[str, str]]
"""For each name that has left a module, its module and its name today."""


def _places(successors: dict[str, list[str]]) -> Places:
    places = {}
    for module, entries in successors.items():
        for entry in entries:
            new_name, _, old_name = entry.partition(" as ")
            places[old_name or new_name] = (f"unprior.{module}", new_name)
    return places


_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
MOVED = {f"unprior.{module}": _places(successors) for module, successors in _TABLE.items()}


def _moved_name(module: ModuleType, name: str) -> Any:
    """Import a name from where it is today. This is a released module's `__getattr__`."""
    places = MOVED[module.__name__]
    if name == "__all__":
        return [*(present for present in vars(module) if not present.startswith("_")), *places]
    if name not in places:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    new_module, new_name = places[name]
    return getattr(import_module(new_module), new_name)


class Moves:
    """An import hook that gives a module the names that have left it. A module whose file is gone starts empty."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # a folder that holds only an old __pycache__ has no origin
            spec = ModuleSpec(name, loader=None, is_package=True)
        spec.loader_state, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec
        file_loader = spec.loader_state
        if file_loader:
            spec.loader = module.__loader__ = file_loader
            file_loader.exec_module(module)
        vars(module)["__getattr__"] = partial(_moved_name, module)


sys.meta_path.insert(0, Moves())
