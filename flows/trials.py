"""Running a sweep: finished runs are skipped, and one that fails does not stop the others."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from unprior.eval.comparison import with_differences
from unprior.eval.summary import results_table
from unprior.eval.vqa import Metrics
from unprior.flows.cluster import connect
from unprior.flows.engine import engine_for
from unprior.flows.sweep import Sweep
from unprior.store.datasets import Dataset
from unprior.store.runs import is_finished, read_metrics
from unprior.store.store import Store
from unprior.train.evaluation import evaluate
from unprior.train.plugins import import_plugin
from unprior.train.runs import plan_run, train
from unprior.userio.errors import UserError
from unprior.userio.progress import say
from unprior.userio.settings import Table

_SECONDS_FOR_A_QUESTION = 0.01  # of a small model, over all epochs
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


def train_trial(trial: Trial, dataset: Dataset, store: Path, here: Path, folder: Path) -> None:
    """All paths are absolute, so that a worker can do it. `dataset` is as it was when the sweep began."""
    with _one_at_a_time:
        for key in ("model", "method"):
            import_plugin(trial.settings.get(key), folder, here)
        train(Store(store), dataset, trial.settings, here / str(trial.run), remember=False)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else repr(error)


def attempt(function: Callable[..., object], *arguments: Any) -> str | None:
    """Why the call failed, if it did."""
    try:
        function(*arguments)
    except Exception as error:  # a user's own model may raise anything
        return _cause(error)
    return None


def _on_worker(number: int, *arguments: Any) -> tuple[int, str | None]:
    return number, attempt(train_trial, *arguments)


def _run(
    sweep: Sweep, pending: Sequence[Trial], datasets: Mapping[str, Dataset], store: Store, dask: str | None
) -> None:
    places = (store.root.absolute(), Path.cwd(), sweep.folder.absolute())
    calls = [(trial, datasets[trial.dataset], *places) for trial in pending]
    seconds = sum(datasets[trial.dataset].samples.train or 0 for trial in pending) * _SECONDS_FOR_A_QUESTION
    with engine_for(seconds, store.cache) as engine, connect(dask) if dask else nullcontext() as cluster:

        def here() -> Iterator[tuple[int, str | None]]:
            for number, call in enumerate(calls):
                say(f"\nRun {number + 1} of {len(calls)}: {call[0]}")
                yield number, attempt(engine.task, "train", str(call[0]), partial(train_trial, *call))

        def everything() -> None:
            for number, error in (
                cluster.map(_on_worker, [(at, *call) for at, call in enumerate(calls)]) if cluster else here()
            ):
                pending[number].error = error
                say(f"{pending[number]}: " + (f"failed: {error}" if error else "done"))

        engine.flow("sweep", sweep.name, everything)


def run_sweep(sweep: Sweep, store: Store, dask: str | None = None) -> list[Trial]:
    """Runs go to their usual folders, so `train` and other sweeps share them."""
    datasets = [store.dataset(name) for name in sweep.datasets] or [store.dataset()]
    others = list(map(store.dataset, sweep.evaluate))
    trials = []
    with store.in_use():
        for table in sweep.rows.values():  # before any is planned: the settings of all are then known keys
            for key in ("model", "method"):
                attempt(import_plugin, table.get(key), sweep.folder)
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
        unfinished = {one.run: one for one in reversed(trials) if one.run and not is_finished(Path(one.run))}
        say(f"{len(trials)} runs, {len(unfinished)} to train.")
        if unfinished:
            pending = [trial for trial in trials if unfinished.get(trial.run or "") is trial]
            _run(sweep, pending, {dataset.name: dataset for dataset in datasets}, store, dask)
        for trial in trials:
            if trial.run and is_finished(Path(trial.run)):
                errors = [attempt(evaluate, store, Path(trial.run), "test", other) for other in others]
                trial.metrics, trial.error = read_metrics(Path(trial.run)), next(filter(None, errors), None)
            elif trial.run:
                trial.error = unfinished[trial.run].error
    return trials


def sweep_table(sweep: Sweep, trials: Sequence[Trial], dataset: str, store: Store) -> list[list[str]]:
    done = {
        row: [one for one in trials if one.metrics and (one.dataset, one.row) == (dataset, row)] for row in sweep.rows
    }
    table = results_table({row: [one.metrics or {} for one in own] for row, own in done.items()})
    return with_differences(
        table, store, {row: [Path(str(one.run)) for one in own] for row, own in done.items()}, sweep.against
    )
