"""`demo` and `augment`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unprior.commands.options import (
    DaskOption,
    JsonOption,
    SetOption,
    StoreOption,
    Task,
)
from unprior.output import printing
from unprior.output.builds import print_report
from unprior.store.store import Store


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


def augment(
    recipe: str = "vqacp2",
    *,
    data: Path | None = None,
    name: str | None = None,
    stage: list[str] | None = None,
    models: Annotated[list[str] | None, Parameter(name="--for")] = None,
    force: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    dask: DaskOption = None,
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
        Build only this stage and what it needs. Repeatable.
    models
        Build only what this model and its default method read. Repeatable.
    force
        Run the stages of --stage again; without it, every stage.
    dry_run
        Only say what would be built.
    yes
        Agree to the downloads of a built-in recipe, without being asked.
    """
    from unprior.flows.augment import augment as build
    from unprior.flows.recipe import load_recipe

    loaded = load_recipe(recipe, data=data, name=name, overrides=overrides or [])
    report = build(loaded, Store(store), stage=stage, models=models, force=force, dry_run=dry_run, dask=dask, yes=yes)
    (printing.print_json if json else print_report)(report)
