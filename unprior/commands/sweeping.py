"""`sweep`."""

from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior.commands.options import (
    DaskOption,
    JsonOption,
    SetOption,
    StoreOption,
    train_table,
)
from unprior.output import printing
from unprior.store.store import Store
from unprior.userio.progress import say


def sweep(
    file: str,
    *,
    dataset: list[str] | None = None,
    seeds: Annotated[int | None, Parameter(validator=Number(gte=1))] = None,
    format: Literal["text", "markdown", "latex", "csv"] = "text",
    dask: DaskOption = None,
    overrides: SetOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> int:
    """Train a grid of settings over seeds, and print the table. The exit status is 1 if a run failed.

    Parameters
    ----------
    file
        A TOML file, or a built-in sweep: methods, losses, schedule, k, weight, fraction, backbones or counting.
    dataset
        In place of the file's; by default the one last built. Repeatable.
    seeds
        How many seeds, from 0, in place of the file's.
    format
        Of the table.
    """
    from unprior.eval.summary import across_datasets
    from unprior.flows.sweep import load_sweep
    from unprior.flows.trials import run_sweep, sweep_table
    from unprior.output.tabulating import FORMATS

    loaded, opened = load_sweep(file, dataset or (), seeds, train_table(overrides)), Store(store)
    trials = run_sweep(loaded, opened, dask)
    tables = {name: sweep_table(loaded, trials, name, opened) for name in dict.fromkeys(one.dataset for one in trials)}
    table = across_datasets(tables) if len(tables) > 1 else next(iter(tables.values()))
    for name in tables:
        if note := opened.dataset(name).remarks:
            say(f"{name}: {note}")
    for trial in (failed := [trial for trial in trials if trial.error or not trial.metrics]):
        say(f"Failed: {trial}: {trial.error}")
    if json:
        printing.print_json({"runs": trials, "table": table})
    else:
        print(FORMATS[format](table))
    return int(bool(failed))
