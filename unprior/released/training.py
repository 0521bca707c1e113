"""Trainings and sweeps."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from unprior.flows.sweep import Sweep
from unprior.flows.trials import Trial, _Training, attempt, sweep_tables
from unprior.store.datasets import Dataset
from unprior.store.store import Store
from unprior.train.collate import Tensors, columns_of
from unprior.train.runs import train


def train_trial(trial: Trial, dataset: Dataset, store: Path, here: Path, folder: Path) -> None:
    _Training(trial, dataset, store, working_folder=here, sweep_folder=folder).run()


def train_trial_by_name(trial: Trial, store: Path, here: Path, folder: Path) -> None:
    """Train on the dataset that the trial names."""
    train_trial(trial, Store(store).dataset(trial.ref), store, here, folder)


def numbered_attempt(number: int, function: Callable[..., None], *arguments: Any) -> tuple[int, str | None]:
    """Return `number`, and why the call failed, if it did."""
    return number, attempt(function, *arguments)


def sweep_table(sweep: Sweep, trials: Sequence[Trial], dataset: str, store: Store) -> list[list[str]]:
    return sweep_tables(sweep, [trial for trial in trials if trial.dataset == dataset], store)[0]


def train_all(store: Store, dataset: str, trainings: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """Train each model with its method, in turn."""
    runs = []
    for model, method in trainings:
        table = {"model": model, "method": method}
        folder, metrics = train(store, store.dataset(dataset), table)
        runs.append(table | {"run": str(folder), "metrics": metrics})
    return runs


def batched(tensors: Tensors, names: Iterable[str]) -> dict[str, Any]:
    """Give those columns, from the rows of `column_arrays` on the device."""
    columns = columns_of(tensors)
    return {name: columns[name] for name in names}
