"""A dataset: a name for one version of each stage. It is all that the trainer needs."""

import re
import shlex
from collections.abc import Container, Iterable, Mapping
from typing import Annotated

import msgspec

from unprior.store.artifacts import Record, StageName
from unprior.userio.errors import UserError
from unprior.userio.files import digest
from unprior.userio.settings import Table, TaskName

_NAME = r"\A\w[\w .+()-]{0,150}\Z"


class Samples(msgspec.Struct, frozen=True):
    """The questions that the trainer uses. `generated` counts DDG's four samples for each of train and val.

    All are None until the split is built.
    """

    train: int | None = None
    val: int | None = None
    test: int | None = None
    generated: int | None = None
    left_out: int = 0

    def rows(self, built: Container[str] = ("paraphrases", "regions")) -> list[tuple[str, int | None]]:
        """The samples by kind, as a table. The generated ones count once the stages that store them are `built`."""
        if self.train is None:
            return []
        rows: list[tuple[str, int | None]] = [("train", self.train), ("val", self.val), ("test", self.test)]
        if self.left_out:
            rows.append(("left out: no features", self.left_out))
        if self.generated and "paraphrases" in built and "regions" in built:
            each = self.generated // 4
            rows += [(f"positive {kind} (stored)", each) for kind in ("questions", "images")]
            rows += [(f"negative {kind} (drawn in each batch)", each) for kind in ("questions", "images")]
            rows.append(("generated", self.generated))
        return rows


class Dataset(msgspec.Struct, frozen=True):
    format: int
    name: Annotated[str, msgspec.Meta(pattern=_NAME)]
    task: TaskName
    stages: dict[StageName, Record]
    train: Table
    """The `[train]` keys that the recipe set."""
    skip_missing: bool
    """Whether questions whose image has no features are left out."""
    samples: Samples
    revisions: dict[str, dict[str, Annotated[str, msgspec.Meta(pattern=r"\A\w+\Z")]]]
    """For each stage, the hub revision of each model, so that a rerun does not ask the network."""
    arguments: list[str]
    """The arguments of the `augment` command that made it."""
    note: str = ""
    """The recipe's own remark, which goes wherever the dataset's figures do."""
    sources: list[str] = []
    """The names of the files of its questions and features."""

    @property
    def remarks(self) -> str:
        return remarks(self.note, self.stages)

    @property
    def listed(self) -> list[str]:
        """The stages whose columns `show` and the exports give."""
        return [stage for stage, one in self.stages.items() if one.declared.listed and one.declared.columns]

    def differences(self, other: "Dataset") -> list[str]:
        """What would make a training on the two differ."""
        own, theirs = (
            {"task": one.task, "[train]": digest(one.train), "features.missing": one.skip_missing}
            | {stage: record.version for stage, record in one.stages.items()}
            for one in (self, other)
        )
        return [key for key in own | theirs if own.get(key) != theirs.get(key)]

    def command(self, *more: str) -> str:
        """The command that builds what the dataset lacks."""
        return shlex.join(["unprior", "augment", *self.arguments, *more])

    def with_coverage(self, stages: list[str]) -> list[str]:
        """`stages`, and `features` where they decide which questions count: every model then sees the same ones."""
        return [*stages, "features"] if self.skip_missing else stages

    def require(self, stages: Iterable[str], purpose: str) -> dict[str, Record]:
        """The records of `stages`, each made from the inputs that the dataset names."""
        needed = list(dict.fromkeys(stages))
        if lacking := [stage for stage in needed if stage not in self.stages]:
            advice = "Give the recipe a [features] table if it has none, and run" if "features" in lacking else "Run"
            raise UserError(
                f"Dataset {self.name!r} lacks {', '.join(lacking)}, which {purpose} needs. {advice}:\n"
                f"  {self.command(*(['--stage', *lacking] if len(lacking) == 1 else []))}"
            )
        for stage in needed:
            for name, version in self.stages[stage].origin.inputs.items():
                if name not in self.stages or self.stages[name].version != version:
                    raise UserError(
                        f"Dataset {self.name!r}: {stage} was made from another version of {name}. Run:\n"
                        f"  {self.command()}"
                    )
        return {stage: self.stages[stage] for stage in needed}


def remarks(note: str, stages: Mapping[str, Record]) -> str:
    """What a reader of figures should know: the recipe's note, and the split's."""
    return " ".join(filter(None, [note, *(str(record.statistics.get("note", "")) for record in stages.values())]))


def check_name(name: str) -> str:
    if not re.match(_NAME, name):
        raise UserError(f"{name!r} cannot name a dataset: use letters, digits, spaces and . _ + - (see --name).")
    return name
