"""A dataset: a name for one version of each stage. It is all that the trainer needs."""

import re
import shlex
from collections.abc import Iterable

import msgspec

from unprior.store.artifacts import Record
from unprior.store.errors import UserError
from unprior.store.settings import Table


class Samples(msgspec.Struct, frozen=True):
    """The questions that the trainer uses. `generated` counts DDG's four samples for each of train and val.

    All are None until the split is built.
    """

    train: int | None = None
    val: int | None = None
    test: int | None = None
    generated: int | None = None
    left_out: int = 0


class Dataset(msgspec.Struct, frozen=True):
    format: int
    name: str
    task: str
    stages: dict[str, Record]
    train: Table
    """The `[train]` keys that the recipe set."""
    skip_missing: bool
    """Whether questions whose image has no features are left out."""
    samples: Samples
    revisions: dict[str, dict[str, str]]
    """For each stage, the hub revision of each model, so that a rerun does not ask the network."""
    arguments: list[str]
    """The arguments of the `augment` command that made it."""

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


def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+()-]*", name):
        raise UserError(f"{name!r} cannot name a dataset: use letters, digits, spaces and . _ + - (see --name).")
    return name
