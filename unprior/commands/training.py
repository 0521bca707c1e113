"""`train`, `eval`, `score`, `compare` and `sweep`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior import printing
from unprior.commands.options import (
    ColumnsOption,
    DaskOption,
    EncodingOption,
    JsonOption,
    ModelAgain,
    SetOption,
    Split,
    StoreOption,
    Task,
    train_table,
)
from unprior.store.store import Store
from unprior.userio.progress import say


def train(
    dataset: str | None = None,
    *,
    model: str | None = None,
    method: str | None = None,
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
    model
        For VQA: updn, san, aligned or q-only. For counting: scn, rcn, counter, mutan, q-only, i-only, q+i, random-train
        or random-test. Or your own, as module:Name. By default the recipe's, else the first.
    method
        For VQA: ddg, plain, rubi, lmh, ssl, dvqa, cfvqa, gge or poe. For counting: plain, sampling, rubi or mse. Or
        your own, as module:Name. By default the recipe's, else the first.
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
        printing.print_training(folder, metrics, chosen.remarks)
        if not metrics["test"] and (results := folder / "results_test.json").exists():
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
    from unprior import pipeline

    metrics = pipeline.evaluate(run, dataset=dataset, split=split, model=model, store=store)
    if json:
        printing.print_json(metrics)
    elif metrics["accuracy"] is not None:
        printing.print_metrics({split: metrics})
        printing.print_by_count(metrics)


def score(
    results: Path,
    annotations: str,
    *,
    split: Split = "test",
    subset: bool = False,
    ignore_extra: bool = False,
    normalise: bool = False,
    exact: bool = False,
    columns: ColumnsOption = None,
    encoding: EncodingOption = "utf-8",
    task: Task | None = None,
    max_count: Annotated[int, Parameter(validator=Number(gte=1, lte=10_000))] = 15,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Score anyone's results file with the official metric.

    Parameters
    ----------
    results
        A table of predictions, each with its question's id, or else its image.
    annotations
        Official annotations, a table of questions with answers, or a dataset's name.
    split
        Of that dataset.
    subset
        Score only the questions that the results answer.
    ignore_extra
        Pass over results for other questions.
    normalise
        Ignore case and punctuation also where all annotators agree, which the official rule does not.
    exact
        Keep answers apart that differ by punctuation or articles, such as B+ and B-.
    task
        By default count if every question has one answer, and that a count; else vqa.
    max_count
        The largest count.
    """
    from unprior import scoring
    from unprior.augment.questions.results import parse_columns

    metrics = scoring.score(
        results,
        annotations,
        split=split,
        subset=subset,
        ignore_extra=ignore_extra,
        normalise=normalise,
        exact=exact,
        columns=parse_columns(columns or ()),
        encoding=encoding,
        task=task,
        max_count=max_count,
        store=store,
    )
    if json:
        printing.print_json(metrics)
    else:
        printing.print_metrics({"normalised" if normalise else results.name: metrics})
        printing.print_by_count(metrics)


def compare(
    *run: Path,
    against: Annotated[list[Path], Parameter(consume_multiple=True)],
    split: Literal["val", "test"] = "test",
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Give the difference in accuracy between two groups of runs, with its 95% interval.

    Parameters
    ----------
    run
        Runs that differ only by seed, or folders of them.
    against
        The runs to compare them with.
    split
        The split to compare on.
    """
    from unprior.eval.comparison import Comparer
    from unprior.store.runs import runs_under
    from unprior.userio.errors import UserError

    if not run or not against:
        raise UserError("Name both sides: unprior compare RUN... --against RUN...")
    sides = [
        list(dict.fromkeys(one for folder in side for one in runs_under(folder) or [folder])) for side in (run, against)
    ]
    with (opened := Store(store)).in_use():
        found = Comparer(opened, split)(*sides)
    (printing.print_json if json else printing.print_comparison)(found)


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
    from unprior.tabulating import FORMATS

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
