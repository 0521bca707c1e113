"""The command line. Each command imports what it needs late, so that the light ones start at once."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter
from cyclopts.validators import Number

from unprior import __version__, printing
from unprior.store.errors import UserError
from unprior.store.progress import say
from unprior.store.settings import parse_overrides
from unprior.store.store import Store

app = App(
    name="unprior",
    help="Build debiasing data for visual question answering once, and train on it.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

StoreOption = Annotated[Path | None, Parameter(help="The store's folder; by default UNPRIOR_STORE, else artifacts.")]
JsonOption = Annotated[bool, Parameter(help="Print only JSON on standard output.")]
SetOption = Annotated[
    list[str] | None, Parameter(name="--set", help="table.key=value, the value in TOML or a bare word. Repeatable.")
]
Task = Literal["vqa", "count"]
Split = Literal["train", "val", "test"]
_PIPELINE = {
    "prefect",
    "transformers",
    "sentence_transformers",
    "huggingface_hub",
    "ctranslate2",
    "nltk",
    "PIL",
    "pyarrow",
    "pybase64",
}


@app.command
def demo(
    task: Task = "vqa", *, overrides: SetOption = None, store: StoreOption = None, json: JsonOption = False
) -> None:
    """Run everything on drawn scenes, and compare the methods.

    Parameters
    ----------
    task
        Which demo to run.
    """
    from unprior.demo.run import print_demo, run_demo

    result = run_demo(task, Store(store), overrides or [])
    if json:
        printing.print_json(result)
    else:
        print_demo(result, store)


@app.command
def augment(
    recipe: str = "vqacp2",
    *,
    data: Path | None = None,
    name: str | None = None,
    stage: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    dask: str | None = None,
    overrides: SetOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Build what a recipe's dataset lacks.

    Parameters
    ----------
    recipe
        A TOML file, or a built-in recipe.
    data
        The folder of the recipe's files; by default the recipe file's folder, or data for a built-in recipe.
    name
        The dataset's name; by default the recipe's.
    stage
        Build only this stage and what it needs.
    force
        Run that stage again; without --stage, every stage.
    dry_run
        Only say what would be built.
    dask
        A Dask scheduler's address. Its workers share translations, photo features and regions.
    """
    from unprior.flows.augment import augment as build
    from unprior.flows.recipe import load_recipe

    report = build(load_recipe(recipe, data, name, overrides or []), Store(store), stage, force, dry_run, dask)
    (printing.print_json if json else printing.print_report)(report)


@app.command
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
        For VQA, updn (the default) or san. For counting, scn (the default), rcn, counter, mutan, q-only, i-only, q+i,
        random-train or random-test.
    method
        For VQA, ddg (the default), plain or rubi. For counting, plain (the default), sampling, rubi or mse.
    seed
        By default 0.
    out
        The run's folder; by default one under runs, named after the settings.
    """
    from unprior.train.processes import Processes
    from unprior.train.runs import train as run

    tables = parse_overrides(overrides or [])
    if others := set(tables) - {"train"}:
        raise UserError(f"train takes only --set train.key=value, not [{min(others)}]. Stages are set with augment.")
    flags = {key: value for key, value in {"model": model, "method": method, "seed": seed}.items() if value is not None}
    opened = Store(store)
    folder, metrics = run(opened, opened.dataset(dataset), tables.get("train", {}) | flags, out)
    if not Processes.of_torchrun().writes:
        return
    if json:
        printing.print_json({"run": str(folder), "metrics": metrics})
    else:
        printing.print_training(folder, metrics)
        if not metrics["test"] and (results := folder / "results_test.json").exists():
            print(f"\nThe test split has no answers. The predictions are in {results}.")


@app.command(name="eval")
def evaluate(
    run: Path | None = None,
    *,
    dataset: str | None = None,
    split: Split = "test",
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
    from unprior.store.runs import last_run
    from unprior.train.evaluation import evaluate as score_run

    opened = Store(store)
    path, metrics = score_run(opened, run or last_run(), split, opened.dataset(dataset) if dataset else None)
    say(f"Wrote {path}." + ("" if metrics else f" The {split} split has no answers, so there is nothing to score."))
    if json:
        printing.print_json(metrics or {"accuracy": None, "results": str(path)})
    else:
        printing.print_metrics({split: metrics})
        printing.print_by_count(metrics)


@app.command
def score(
    results: Path,
    annotations: Path,
    *,
    subset: bool = False,
    task: Task | None = None,
    max_count: Annotated[int, Parameter(validator=Number(gte=1, lte=10_000))] = 15,
    json: JsonOption = False,
) -> None:
    """Score anyone's results file with the official metric.

    Parameters
    ----------
    results
        A JSON list of question_id and answer.
    annotations
        Official annotations, or a table of questions with answers.
    subset
        Score only the questions that the results answer.
    task
        By default count if every question has one answer, and that a count; else vqa.
    max_count
        The largest count.
    """
    from unprior.augment.questions import read_annotations
    from unprior.eval.official import read_results
    from unprior.eval.scoring import score_results

    answers = read_results(results)
    metrics = score_results(answers, *read_annotations(annotations, task, max_count), subset=subset)
    if json:
        printing.print_json(metrics)
    else:
        printing.print_metrics({f"{len(answers):,} questions": metrics})
        printing.print_by_count(metrics)


@app.command
def ls(*, store: StoreOption = None, json: JsonOption = False) -> None:
    """List the store's datasets and artifacts."""
    from unprior.listing import contents

    found = contents(opened := Store(store))
    if json:
        printing.print_json(found)
    else:
        printing.print_contents(opened.root, **found)


@app.command
def show(
    dataset: str | None = None,
    *,
    split: Split | None = None,
    limit: Annotated[int | None, Parameter(validator=Number(gte=0))] = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Print a dataset's rows.

    Parameters
    ----------
    dataset
        By default the one last built.
    split
        Only the rows of this split.
    limit
        The most rows; by default 20, or all of them with --json.
    """
    from unprior.listing import rows

    opened = Store(store)
    records = rows(opened, opened.dataset(dataset), split, 20 if limit is None and not json else limit)
    if json:
        for record in records:
            printing.print_json(record)
    else:
        printing.print_rows(list(records))


def run(arguments: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        say("Stopped. The same command goes on from here.")
        return 130
    except CycloptsError as error:
        message = f"{error} See --help."
    except (UserError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _PIPELINE:
            raise
        message = f"This command needs {error.name}, which an install for training alone lacks. Run `make setup`."
    say(f"unprior: {message}")
    return 2


def main() -> None:
    sys.exit(run())
