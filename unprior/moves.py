"""Released modules and names that have moved. Importing the old one gives the new."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_FOLDERS = {
    "store": {
        "userio": "archives errors files limits progress settings sources",
        "store.sharing": "downloads pulling:pull pushing:push remote upkeep",
    },
    "augment": {
        "augment.questions": "counts questions:table",
        "augment.features": "detector:encoders.detr extraction feature_shards:shards features:imports layouts",
        "augment.splits": "concepts regrouping split:assignment",
        "augment.paraphrases": "imports paraphrases:choice paraphrasing:guard translations translator",
        "augment.regions": "imports regions:ranking teacher",
        "augment.text": "encoder sentences skipthought vectors",
        "augment": "hub readers:questions",
    },
    "augment.layouts": {"augment.features.layouts": "base hdf5 mio per_image recognition tsv zarr_groups"},
    "augment.paraphrasing": {"augment.paraphrases": "english everyday guard lexicons reading:rules swaps wordnet"},
    "augment.readers": {
        "augment.questions": "ids questions:cells questions:entries",
        "augment.features": "photos",
        "userio": "pickles tables tables:headers tables:sheets",
    },
    "flows": {
        "augment": "sources stage",
        "flows": "count_stages:graph ddg_stages:graph input_stages:graph sweeping:trials",
    },
    "": {"": "api:paraphrasing"},
    "eval": {"eval": "official", "augment.questions": "official:results"},
    "export": {"export": "exporting:formats samples"},
}
"""For each old folder and each new one, the modules that went there, as `old:new` if they took another name."""
_RENAMED = {"Pretrained": "ModelFiles", "Record": "Slot", "Columns": "ColumnFinder SplitTable", "Answer": "GivenAnswer"}

MOVED: dict[str, list[str]] = {}
for _old, _targets in _FOLDERS.items():
    for _new, _names in _targets.items():
        for _name in (one.split(":") for one in _names.split()):
            _from, _to = (".".join(filter(None, ("unprior", *one))) for one in ((_old, _name[0]), (_new, _name[-1])))
            MOVED.setdefault(_from, []).append(_to)


class Moves:
    """An import hook. An old module, even if its file is gone, looks up what it lacks in its successors."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if not spec or not spec.origin:
            spec = ModuleSpec(name, None, is_package=True)
        spec.loader, spec.loader_state = self, spec.loader  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def moved(name: str) -> Any:
            is_submodule = PathFinder.find_spec(name, vars(module).get("__path__", []))
            for successor in (
                () if name.startswith("__") or is_submodule else map(import_module, MOVED[module.__name__])
            ):
                for new in {name, *_RENAMED.get(name, "").split()} & vars(successor).keys():
                    return vars(successor)[new]
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        assert module.__spec__
        if own := module.__spec__.loader_state:
            module.__spec__.loader = module.__loader__ = own
            own.exec_module(module)
        vars(module)["__getattr__"] = moved


sys.meta_path.insert(0, Moves())
