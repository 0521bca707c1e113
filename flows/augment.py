"""`augment`: build what a recipe's dataset lacks."""

from contextlib import nullcontext
from functools import partial
from typing import Literal

import msgspec

from unprior.augment.shards import run_here
from unprior.flows.changes import warn_of_moves
from unprior.flows.cluster import connect
from unprior.flows.engine import engine_for
from unprior.flows.plan import Names, Plan
from unprior.flows.recipe import Recipe
from unprior.store.datasets import Samples
from unprior.store.store import Store


class StageReport(msgspec.Struct, frozen=True, omit_defaults=True):
    version: str | None
    status: Literal["built", "cached", "planned"]
    seconds: float
    why: str = ""
    """Of a planned stage."""


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    dataset: str
    stages: dict[str, StageReport]
    samples: Samples
    note: str
    added: dict[str, int] = {}
    """How many training samples each stage adds."""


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


def augment(
    recipe: Recipe,
    store: Store,
    stage: Names = None,
    force: bool = False,
    dry_run: bool = False,
    dask: str | None = None,
    yes: bool = False,
    models: Names = None,
) -> Report:
    """Build the stages that the store lacks, and save the dataset that names them."""
    plan = Plan(recipe, store, stage=stage, force=force, models=models)
    if dry_run:
        plan.survey(dry_run=True)
        dataset = plan.dataset()
    else:
        with store.in_use(writing=True):
            plan.survey(yes=yes)
            if plan.pending:
                _run(plan, dask)
            plan.adopt_others()
            dataset = plan.dataset()
            warn_of_moves(store, plan.earlier, dataset)
            store.save_dataset(dataset)
    stages = {name: _stage_report(plan, name) for name in plan.needed}
    return Report(recipe.name, stages, dataset.samples, dataset.remarks, dataset.added)


def _stage_report(plan: Plan, name: str) -> StageReport:
    seconds = round(plan.seconds[name], 3)
    if name not in plan.records:
        return StageReport(None, "planned", seconds, plan.why(name))
    return StageReport(plan.records[name].version, "built" if name in plan.built else "cached", seconds)
