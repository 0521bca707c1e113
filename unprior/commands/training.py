"""`train` and `eval`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unprior.commands.options import (
    JsonOption,
    ModelAgain,
    SetOption,
    Split,
    StoreOption,
    train_table,
)
from unprior.output import printing
from unprior.output.runs import print_training
from unprior.output.scores import print_by_count, print_metrics
from unprior.store.store import Store
from unprior.train.catalogue import listed

_OR_ONES_OWN = "Or your own, as module:Name. By default the recipe's, else the first."


def train(
    dataset: str | None = None,
    *,
    model: Annotated[str | None, Parameter(help=f"{listed('model')} {_OR_ONES_OWN}")] = None,
    method: Annotated[str | None, Parameter(help=f"{listed('method')} {_OR_ONES_OWN}")] = None,
    seed: int | None = None,
    out: Path | None = None,
    overrides: SetOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Train, or resume; then evaluate.

    Parameters
    ----------
    dataset
        By default the one last built.
    seed
        By default 0.
    out
        The run's folder; by default one under runs, named after the settings. With more epochs, a finished run goes on.
    """
    from unprior.train.processes import Processes
    from unprior.train.runs import train as run

    flags = {key: value for key, value in {"model": model, "method": method, "seed": seed}.items() if value is not None}
    opened = Store(store)
    chosen = opened.dataset(dataset)
    folder, metrics = run(opened, chosen, train_table(overrides) | flags, out)
    if not Processes.of_torchrun().writes:
        return
    if json:
        printing.print_json({"run": str(folder), "metrics": metrics})
    else:
        print_training(folder, metrics, chosen.remarks)
        results = folder / "results_test.json"
        if not metrics["test"] and results.exists():
            print(f"\nThe test split has no answers. The predictions are in {results}.")


def evaluate(
    run: Path | None = None,
    *,
    dataset: str | None = None,
    split: Split = "test",
    model: ModelAgain = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Score a run, and write its results file in the official format.

    Parameters
    ----------
    run
        A run's folder; by default the one last trained.
    dataset
        Predict on this dataset instead of the run's own.
    split
        The split to score.
    """
    from unprior.api import pipeline

    metrics = pipeline.evaluate(run, dataset=dataset, split=split, model=model, store=store)
    if json:
        printing.print_json(metrics)
    elif metrics["accuracy"] is not None:
        print_metrics({split: metrics})
        print_by_count(metrics)
