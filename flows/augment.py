"""`augment`: build what a recipe's dataset lacks."""

from contextlib import nullcontext
from typing import Literal

import msgspec

from unprior.augment.shards import run_here
from unprior.flows.cluster import connect
from unprior.flows.plan import Plan
from unprior.flows.recipe import Recipe
from unprior.store.datasets import Samples
from unprior.store.store import Store


class StageReport(msgspec.Struct, frozen=True):
    version: str | None
    status: Literal["built", "cached", "planned"]
    seconds: float


class Report(msgspec.Struct, frozen=True):
    dataset: str
    stages: dict[str, StageReport]
    samples: Samples
    note: str


def _run(plan: Plan, dask: str | None) -> None:
    from unprior.flows.server import prefect_api

    with prefect_api(), connect(dask) if dask else nullcontext() as cluster:
        from unprior.flows.flow import run_flow

        run_flow(plan, cluster.run if cluster else run_here)


def augment(
    recipe: Recipe,
    store: Store,
    stage: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    dask: str | None = None,
    yes: bool = False,
) -> Report:
    """The store decides what is cached. Prefect is imported and started only if something is left to run."""
    plan = Plan(recipe, store, stage, force)
    if dry_run:
        plan.survey(dry_run=True)
        dataset = plan.dataset()
    else:
        with store.in_use(writing=True):
            plan.survey(yes=yes)
            if plan.pending:
                plan.check()
                _run(plan, dask)
            plan.adopt_others()
            store.save_dataset(dataset := plan.dataset())
    stages = {
        name: StageReport(
            plan.records[name].version if name in plan.records else None,
            "built" if name in plan.built else "cached" if name in plan.records else "planned",
            round(plan.seconds[name], 3),
        )
        for name in plan.needed
    }
    return Report(recipe.name, stages, dataset.samples, dataset.remarks)
