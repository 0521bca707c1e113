"""Running steps as Prefect flows and tasks."""

from collections.abc import Callable
from functools import partial

from unprior.augment.shards import Runner
from unprior.flows.flow import PrefectEngine
from unprior.flows.plan import Plan


def as_flow(command: str, name: str, body: Callable[[], None]) -> None:
    PrefectEngine().flow(command, name, body)


def as_task(label: str, call: Callable[[], None]) -> None:
    PrefectEngine().task("train", label, call)


def run_sweep_flow(name: str, body: Callable[[Callable[[str, Callable[[], None]], None]], None]) -> None:
    """Run `body` as a flow. It is given a function that runs a named call as a task."""
    as_flow("sweep", name, partial(body, as_task))


def run_flow(plan: Plan, runner: Runner) -> None:
    """Build each stage that the store lacks, as a task."""

    def build_all() -> None:
        for stage in plan.pending:
            if not plan.look_up(stage):
                PrefectEngine().task("build", stage, partial(plan.build, stage, runner), retry=True)

    as_flow("augment", plan.recipe.name, build_all)
