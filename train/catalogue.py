"""The tasks, with their models and methods. A new model or method is one file, and one line here."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from unprior.store.settings import Table
from unprior.train.methods.settings import DdgSettings
from unprior.train.models.settings import (
    BackboneSettings,
    CountingSettings,
    ImageOnlySettings,
    QuestionOnlySettings,
    ScnSettings,
)
from unprior.train.settings import ComponentSettings
from unprior.train.targets import AnswerSettings, CountAnswers, VqaAnswers


@dataclass(frozen=True)
class Component:
    location: str
    """`module:Class` under `unprior.train`. It is imported only to train, because it imports torch."""
    settings: type[ComponentSettings] = ComponentSettings
    defaults: Table = field(default_factory=dict)
    """Its own values for any `[train]` key."""

    def load(self) -> Any:
        return resolve_name(f"unprior.train.{self.location}")


@dataclass(frozen=True)
class Task:
    """The first model and the first method are the defaults."""

    answers: type[AnswerSettings]
    models: dict[str, Component]
    methods: dict[str, Component]
    defaults: Table = field(default_factory=dict)
    defaults_for: Callable[[Collection[str]], Table] = lambda stages: {}
    """Defaults that follow from the stages that a dataset has."""


def _counting_defaults(stages: Collection[str]) -> Table:
    """A dataset that is only a split has no sentence vectors, and `q-only` can still train on it."""
    is_split_alone = not {"features", "sentences"} & set(stages)
    return {"glove": "vectors" in stages} | ({"encoder": "gru"} if is_split_alone else {})


_PLAIN = Component("methods.base:Method")
_RUBI = Component("methods.rubi:Rubi")
_SCN_SCHEDULE = {"lr": 2e-5, "warmup": (0.5, 2), "warmup_epochs": 7, "lr_steps": (14, 16, 18, 20, 22), "lr_decay": 0.25}

TASKS = {
    "vqa": Task(
        VqaAnswers,
        models={
            "updn": Component("models.updn:UpDn", BackboneSettings),
            "san": Component("models.san:San", BackboneSettings),
        },
        methods={"ddg": Component("methods.ddg:Ddg", DdgSettings), "plain": _PLAIN, "rubi": _RUBI},
    ),
    "count": Task(
        CountAnswers,
        models={
            "scn": Component("models.scn:Scn", ScnSettings, _SCN_SCHEDULE),
            "rcn": Component("models.rcn:Rcn", CountingSettings),
            "counter": Component("models.counter:Counter", CountingSettings),
            "mutan": Component("models.mutan:Mutan", CountingSettings),
            "q-only": Component("models.unimodal:QuestionOnly", QuestionOnlySettings),
            "i-only": Component("models.unimodal:ImageOnly", ImageOnlySettings),
            "q+i": Component("models.unimodal:QuestionAndImage", CountingSettings),
            "random-train": Component("models.chance:RandomTrain", defaults={"epochs": 1}),
            "random-test": Component("models.chance:RandomTest", defaults={"epochs": 1}),
        },
        methods={
            "plain": _PLAIN,
            "sampling": Component("methods.sampling:Sampling"),
            "rubi": _RUBI,
            "mse": Component("methods.base:Method", defaults={"regress": True, "entropy": False}),
        },
        defaults={"batch_size": 64, "lr": 3e-4, "lr_steps": (), "select": "val"},
        defaults_for=_counting_defaults,
    ),
}
