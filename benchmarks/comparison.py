"""A Markdown table of trainings on one dataset: the mean and standard deviation of test figures over seeds."""

from collections.abc import Mapping
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from unprior.printing import headline
from unprior.store.files import digest
from unprior.store.store import Store
from unprior.train.runs import train


def _summary(values: list[float]) -> str:
    return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "")


def compare(
    store: Store, name: str, rows: Mapping[str, dict[str, Any]], seeds: int, runs: Path
) -> dict[str, list[Path]]:
    """Each row is a `[train]` table. Returns each row's run folders."""
    dataset = store.dataset(name)
    folders: dict[str, list[Path]] = {}
    figures: dict[str, list[dict[str, float]]] = {}
    for seed in range(seeds):
        for label, table in rows.items():
            settings = table | {"seed": seed}
            versions = [record.version for record in dataset.stages.values()]
            folder, metrics = train(store, dataset, settings, runs / digest([settings, dataset.train, versions]))
            folders.setdefault(label, []).append(folder)
            figures.setdefault("question-only prior", [headline(metrics["prior"])])
            figures.setdefault(label, []).append(headline(metrics["test"]))
    columns = [name for name in figures["question-only prior"][0] if name != "min3"]
    print(f"\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for label, results in figures.items():
        print(f"| {label} | {' | '.join(_summary([result[name] for result in results]) for name in columns)} |")
    return folders
