"""`unprior demo`: generate data, take it through the real stages, and compare methods on it."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unprior.demo import count, vqa
from unprior.eval.summary import FLOORS
from unprior.flows.augment import augment
from unprior.flows.recipe import load_recipe
from unprior.output.scores import print_metrics
from unprior.report.page import write_report
from unprior.store.datasets import Dataset
from unprior.store.runs import RUNS
from unprior.store.store import Store
from unprior.train.runs import train
from unprior.userio.progress import briefly, say


class Demo(NamedTuple):
    recipe: str
    write_data: Callable[[Path], None]
    trainings: tuple[tuple[str, str], ...]
    """Models and methods."""
    next_commands: tuple[str, ...]


DEMOS = {
    "vqa": Demo(
        "demo",
        vqa.write_data,
        (("san", "plain"), ("san", "ddg"), ("updn", "plain"), ("updn", "ddg")),
        (
            "show demo --split train --limit 5",
            'ask {run} test-0000 "What kind of shape is purple?"',
            "sweep methods --seeds 1",
            "train demo --set train.losses.neg.weight=0",
            "augment demo --set paraphrases.min_similarity=0.9",
            "eval",
        ),
    ),
    "count": Demo(
        "demo-count",
        count.write_data,
        (("q+i", "plain"), ("rcn", "plain"), ("scn", "plain")),
        (
            "eval",
            'ask {run} test-0000 "How many stars are there?"',
            "train demo-count --model scn --set train.entropy=false",
            "train demo-count --model counter",
            "augment demo-count --name demo-cp --set split.scheme=tallyqa-cp",
        ),
    ),
}


def _train_all(store: Store, dataset: Dataset, demo: Demo) -> list[dict[str, Any]]:
    runs = []
    for model, method in demo.trainings:
        table = {"model": model, "method": method}
        folder, metrics = train(store, dataset, table)
        runs.append(table | {"run": str(folder), "metrics": metrics})
    return runs


@briefly()
def run_demo(task: str, store: Store, overrides: Sequence[str] = ()) -> dict[str, Any]:
    demo = DEMOS[task]
    recipe = load_recipe(demo.recipe, overrides=overrides)
    say(f"Drawing scenes into {recipe.data}, building a dataset of them, and training {len(demo.trainings)} models.")
    demo.write_data(recipe.data)
    report = augment(recipe, store)
    dataset = store.dataset(recipe.name)
    runs = _train_all(store, dataset, demo)
    page, folders = RUNS / recipe.name / "report.html", [Path(run["run"]) for run in runs]
    write_report(store, [dataset], folders, page, [recipe.data / "scenes.zip"])
    return {"task": task, "augment": report, "runs": runs, "report": str(page)}


def print_demo(result: dict[str, Any], store: Path | None) -> None:
    report, samples = result["augment"], result["augment"].samples
    made = f", and {samples.generated:,} generated samples" if samples.generated else ""
    print(f"\nDataset {report.dataset}: {samples.train:,} train, {samples.val:,} val, {samples.test:,} test{made}.")
    print("\nAccuracy on the test split, whose priors differ from train's (drawn scenes, one seed):")
    rows = {f"{run['model']}, {run['method']}": run["metrics"]["test"] for run in result["runs"]}
    print_metrics({label: result["runs"][0]["metrics"].get(key) for key, label in FLOORS.items()} | rows)
    print(f"\nOpen {result['report']} to see the samples, the curves and what each model looks at.")
    print("\nNext, try (in a clone, after `source .venv/bin/activate`):")
    for command in DEMOS[result["task"]].next_commands:
        print(
            f"  unprior {command.format(run=shlex.quote(result['runs'][-1]['run']))}"
            + (f" --store {shlex.quote(str(store))}" if store else "")
        )
