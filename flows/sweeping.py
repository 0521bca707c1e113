"""Running a sweep: finished runs are skipped, and one that fails does not stop the others."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from unprior.eval.vqa import Metrics
from unprior.flows.cluster import connect
from unprior.flows.sweep import Sweep
from unprior.store.errors import UserError
from unprior.store.files import read_json
from unprior.store.progress import say
from unprior.store.runs import METRICS_FILE
from unprior.store.settings import Table
from unprior.store.store import Store
from unprior.train.plugins import admit
from unprior.train.runs import plan_run, train

_one_at_a_time = threading.Lock()  # torch has one random state for a whole process


class Trial(msgspec.Struct):
    dataset: str
    row: str
    seed: int
    settings: Table
    run: str | None = None
    metrics: Metrics | None = None
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.row}, seed {self.seed}, on {self.dataset}"


def train_trial(trial: Trial, store: Path, here: Path, folder: Path) -> None:
    """All paths are absolute, so that a worker can do it."""
    with _one_at_a_time:
        for key in ("model", "method"):
            admit(trial.settings.get(key), folder, here)
        train(Store(store), Store(store).dataset(trial.dataset), trial.settings, here / str(trial.run), remember=False)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else repr(error)


def attempt(number: int, function: Callable[..., None], *arguments: Any) -> tuple[int, str | None]:
    """`number`, and why the call failed, if it did."""
    try:
        function(*arguments)
    except Exception as error:  # a user's own model may raise anything
        return number, _cause(error)
    return number, None


def _run(sweep: Sweep, pending: Sequence[Trial], store: Store, dask: str | None) -> None:
    from unprior.flows.server import prefect_api

    places = (store.root.absolute(), Path.cwd(), sweep.folder.absolute())
    with prefect_api(), connect(dask) if dask else nullcontext() as cluster:
        from unprior.flows.flow import run_sweep_flow

        def work(number: int, as_task: Callable[[str, Callable[[], None]], None]) -> tuple[int, str | None]:
            say(f"\nRun {number + 1} of {len(pending)}: {pending[number]}")
            return attempt(number, as_task, str(pending[number]), lambda: train_trial(pending[number], *places))

        def everything(as_task: Callable[[str, Callable[[], None]], None]) -> None:
            calls = [(number, train_trial, trial, *places) for number, trial in enumerate(pending)]
            ended = (
                cluster.map(attempt, calls) if cluster else (work(number, as_task) for number in range(len(pending)))
            )
            for number, error in ended:
                pending[number].error = error
                say(f"{pending[number]}: " + (f"failed: {error}" if error else "done"))

        run_sweep_flow(sweep.name, everything)


def run_sweep(sweep: Sweep, store: Store, dask: str | None = None) -> list[Trial]:
    """Runs go to their usual folders, so `train` and other sweeps share them."""
    datasets = [store.dataset(name) for name in sweep.datasets] or [store.dataset()]
    trials = []
    with store.in_use():
        for table in sweep.rows.values():  # before any is planned: the settings of all are then known keys
            for key in ("model", "method"):
                attempt(0, admit, table.get(key), sweep.folder)
        for dataset in datasets:
            for seed in sweep.seeds:
                for label, table in sweep.rows.items():
                    trials.append(trial := Trial(dataset.name, label, seed, table | {"seed": seed}))
                    try:
                        trial.run = str(plan_run(dataset, trial.settings)[1].default_folder())
                    except Exception as error:
                        trial.error = _cause(error)
        if all(trial.error for trial in trials):
            raise UserError(f"No run of the sweep can start. {trials[0]}: {trials[0].error}")
        unfinished = {one.run: one for one in reversed(trials) if one.run and not Path(one.run, METRICS_FILE).exists()}
        say(f"{len(trials)} runs, {len(unfinished)} to train.")
        if unfinished:
            _run(sweep, [trial for trial in trials if unfinished.get(trial.run or "") is trial], store, dask)
    for trial in trials:
        if trial.run and (path := Path(trial.run, METRICS_FILE)).exists():
            trial.metrics, trial.error = read_json(path, dict[str, Any]), None
        elif trial.run:
            trial.error = unfinished[trial.run].error
    return trials
