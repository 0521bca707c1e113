"""Build debiasing data for visual question answering once, as versioned artifacts, and train on it.

The names below are the Python API; see docs/python.md. Each is imported on first use, because most need torch.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from unprior import moves as moves

__version__ = "0.1.0"

_MODULES = {
    "api.datasets": ("open_dataset", "QuestionDataset", "ddg_loss"),
    "api.paraphrasing": ("paraphrase", "objections"),
    "api.pipeline": ("augment", "train", "evaluate"),
    "api.scoring": ("score",),
    "auditing.subjects": ("audit",),
    "answering.runs": ("load_run", "Run", "Answer"),
    "augment.columns": ("ColumnStage",),
    "userio.settings": ("StageSettings",),
    "store.card": ("Sizes",),
    "userio.errors": ("UserError",),
    "train.batches": ("Batch", "Images", "Texts"),
    "train.methods.base": ("Method",),
    "train.methods.settings": ("MethodSettings",),
    "train.models.base": ("Losses", "Model", "Output"),
    "train.models.encoders": ("RecurrentEncoder",),
    "train.models.settings": ("ModelSettings",),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"unprior.{module}"), name)
    raise AttributeError(f"module 'unprior' has no attribute {name!r}")


class _Command(ModuleType):
    """`unprior.augment` and `unprior.train` are packages, and can also be called."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return __getattr__(self.__name__.rpartition(".")[2])(*arguments, **options)


for _name in ("augment", "train"):
    import_module(f"unprior.{_name}").__class__ = _Command
