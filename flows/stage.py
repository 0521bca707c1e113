"""A stage as the flow sees it: what decides its output, what to check first, and how to build it."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from unprior.augment.shards import Runner, run_here
from unprior.flows.recipe import Recipe
from unprior.flows.sources import Sources
from unprior.store.artifacts import Artifact, Statistics
from unprior.store.settings import Table
from unprior.store.store import Store

Inputs = Mapping[str, Artifact]


class Stage:
    name: ClassVar[str]
    revision: ClassVar[int] = 1
    """Raise it whenever a change to the code changes the stage's output."""
    inputs: tuple[str, ...] = ()

    def __init__(self, recipe: Recipe, sources: Sources, store: Store, is_forced: bool = False) -> None:
        self.recipe, self.sources, self.store, self.is_forced = recipe, sources, store, is_forced
        self.runner: Runner = run_here
        """Where its shards run."""
        self.configure(recipe.table(self.name))

    def configure(self, table: Table) -> None:
        """Read and check the stage's table of the recipe."""
        raise NotImplementedError

    def is_wanted(self) -> bool:
        """Whether a plain `augment` builds it for its own sake."""
        return True

    def identify(self) -> Table:
        """All that decides the output, besides the inputs: settings, checksums and revisions. Never paths."""
        raise NotImplementedError

    def source_names(self) -> list[str]:
        """The names of its files, for a dataset's card."""
        return []

    def check(self) -> None:
        """Before any long work: raise if the build would fail for want of something, and download its models."""

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        raise NotImplementedError
