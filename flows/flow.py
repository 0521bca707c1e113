"""The Prefect flows: a task for each stage that the store lacks, or for each run that a sweep lacks."""

from collections.abc import Callable

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from unprior.flows.engine import Engine, may_pass


class PrefectEngine(Engine):
    def flow(self, command: str, name: str, body: Callable[[], None]) -> None:
        flow(name=f"unprior-{command}", flow_run_name=lambda: name, persist_result=False)(lambda: body())()

    def task(self, kind: str, name: str, body: Callable[[], None], retry: bool = False) -> None:
        # Prefect's own cache goes by a path's name and not its content, so it stays off. A task is given no
        # argument, because Prefect walks through each.
        as_task = task(
            name=kind,
            task_run_name=lambda: name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=int(retry),
            retry_condition_fn=lambda task, task_run, state: retry and may_pass(state.data),
        )
        as_task(lambda: body())()
