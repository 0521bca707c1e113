"""The tasks, with their models and methods. A new model or method is one file, and one line here."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from unprior.store.settings import Table
from unprior.train.methods.settings import DdgSettings
from unprior.train.models.settings import BackboneSettings
from unprior.train.settings import ComponentSettings
from unprior.train.targets import AnswerSettings, VqaAnswers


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


_PLAIN = Component("methods.base:Method")

TASKS = {
    "vqa": Task(
        VqaAnswers,
        models={
            "updn": Component("models.updn:UpDn", BackboneSettings),
            "san": Component("models.san:San", BackboneSettings),
        },
        methods={"ddg": Component("methods.ddg:Ddg", DdgSettings), "plain": _PLAIN},
    ),
}
