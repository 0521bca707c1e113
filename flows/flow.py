"""The Prefect flows: a task for each stage that the store lacks, or for each run that a sweep lacks."""

import errno
from collections.abc import Callable
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import State

from unprior.augment.shards import Runner
from unprior.flows.plan import Plan
from unprior.userio.errors import NO_ROOM, UserError
from unprior.userio.progress import say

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

    def augment() -> None:
        for stage in plan.pending:
            if not plan.look_up(stage):
                build(stage)

    as_flow("augment", plan.recipe.name, augment)


def as_flow(command: str, name: str, body: Callable[[], None]) -> None:
    flow(name=f"unprior-{command}", flow_run_name=lambda: name, persist_result=False)(body)()


def as_task(label: str, call: Callable[[], None]) -> None:
    task(name="train", task_run_name=lambda: label, cache_policy=NO_CACHE, persist_result=False)(lambda: call())()
