"""The Prefect flows: a task for each stage that the store lacks, or for each run that a sweep lacks."""

import errno
from collections.abc import Callable
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import State

from unprior.augment.shards import Runner
from unprior.flows.plan import Plan
from unprior.store.errors import NO_ROOM, UserError
from unprior.store.progress import say

LASTING = (*NO_ROOM, errno.EROFS, errno.EACCES)


def _may_pass(_task: Any, _run: Any, state: State[Any]) -> bool:
    """A stage resumes from its shards, so one more try is cheap. A user's mistake would only fail again."""
    is_lasting = isinstance(state.data, UserError) or getattr(state.data, "errno", None) in LASTING
    if worthwhile := isinstance(state.data, Exception) and not is_lasting:
        say(f"{state.data!r}; trying once more")
    return worthwhile


def run_flow(plan: Plan, runner: Runner) -> None:
    # Prefect's own cache goes by a path's name and not its content, so it stays off. The tasks are given only a
    # name, because Prefect walks through every argument.
    @task(task_run_name="{stage}", cache_policy=NO_CACHE, persist_result=False, retries=1, retry_condition_fn=_may_pass)
    def build(stage: str) -> None:
        plan.build(stage, runner)

    @flow(name="unprior-augment", persist_result=False)
    def augment() -> None:
        for stage in plan.pending:
            if not plan.look_up(stage):
                build(stage)

    # Prefect formats the run's name; a dataset's name holds no braces.
    augment.with_options(flow_run_name=plan.recipe.name)()


def run_sweep_flow(name: str, body: Callable[[Callable[[str, Callable[[], None]], None]], None]) -> None:
    """Run `body` as a flow. It is given a function that runs a named call as a task."""

    def as_task(label: str, call: Callable[[], None]) -> None:
        task(name="train", task_run_name=lambda: label, cache_policy=NO_CACHE, persist_result=False)(call)()

    @flow(name="unprior-sweep", flow_run_name=lambda: name, persist_result=False)
    def sweep() -> None:
        body(as_task)

    sweep()
