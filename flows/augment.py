"""`augment`: build what a recipe's dataset lacks."""

from collections import Counter
from contextlib import nullcontext
from functools import partial
from typing import Literal

import msgspec

from unprior.augment.shards import run_here
from unprior.flows.cluster import connect
from unprior.flows.engine import engine_for
from unprior.flows.plan import Plan
from unprior.flows.recipe import Recipe
from unprior.store.datasets import Dataset, Samples
from unprior.store.overlap import moves
from unprior.store.store import Store
from unprior.userio.progress import say


class StageReport(msgspec.Struct, frozen=True, omit_defaults=True):
    version: str | None
    status: Literal["built", "cached", "planned"]
    seconds: float
    why: str = ""
    """Of a planned stage."""


class Report(msgspec.Struct, frozen=True):
    dataset: str
    stages: dict[str, StageReport]
    samples: Samples
    note: str


def _run(plan: Plan, dask: str | None) -> None:
    plan.check()
    with (
        engine_for(plan.core_seconds(), plan.store.cache) as engine,
        connect(dask) if dask else nullcontext() as cluster,
    ):
        runner = cluster.run if cluster else run_here

        def build_all() -> None:
            for stage in plan.pending:
                if not plan.look_up(stage):
                    engine.task("build", stage, partial(plan.build, stage, runner), retry=True)

        engine.flow("augment", plan.recipe.name, build_all)


def _tell_of_moves(store: Store, *states: Dataset | None) -> None:
    sides = [
        {name: one.stages[name] for name in ("questions", "split")} for one in states if one and "split" in one.stages
    ]
    if (
        len(sides) == 2
        and sides[0]["split"].version != sides[1]["split"].version
        and all(map(store.has, sides[0].values()))
    ):
        moved = Counter(moves(*map(store.corpus, sides)))
        if each := ", ".join(f"{count:,} {move}" for move, count in moved.most_common()):
            say(
                f"Warning: {moved.total():,} of the earlier questions moved: {each}. "
                "Earlier runs do not compare with new ones."
            )


def augment(
    recipe: Recipe,
    store: Store,
    stage: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    dask: str | None = None,
    yes: bool = False,
) -> Report:
    """Build the stages that the store lacks, and save the dataset that names them."""
    plan = Plan(recipe, store, stage, force)
    if dry_run:
        plan.survey(dry_run=True)
        dataset = plan.dataset()
    else:
        with store.in_use(writing=True):
            plan.survey(yes=yes)
            if plan.pending:
                _run(plan, dask)
            plan.adopt_others()
            _tell_of_moves(store, plan.earlier, dataset := plan.dataset())
            store.save_dataset(dataset)
    stages = {
        name: StageReport(
            plan.records[name].version if name in plan.records else None,
            "built" if name in plan.built else "cached" if name in plan.records else "planned",
            round(plan.seconds[name], 3),
            "" if name in plan.records else plan.why(name),
        )
        for name in plan.needed
    }
    return Report(recipe.name, stages, dataset.samples, dataset.remarks)
