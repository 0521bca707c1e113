"""Runs' metrics as the cells of a results table."""

from collections.abc import Mapping, Sequence
from statistics import mean, stdev
from typing import Any

FLOORS = {
    "prior": "prior",
    "inverted_prior": "inverted prior",
    "text_prior": "prior by text",
    "count_boxes": "named boxes",
}
"""The keys of a run's metrics that need no training, and their names in a table."""
OPTIMISTIC = "test at its best epoch (optimistic)"


def headline(metrics: Mapping[str, Any]) -> dict[str, float]:
    """A result's headline figures."""
    named = {"accuracy": metrics["accuracy"], "min3": metrics.get("accuracy_min3"), "rmse": metrics.get("rmse")}
    by_type = metrics.get("by_answer_type", {})
    named |= {kind: by_type.get(kind) for kind in ("yes/no", "number", "other")} | by_type
    named |= {kind: metrics.get("by_kind", {}).get(kind) for kind in ("simple", "complex")}
    return {name: value for name, value in named.items() if value is not None}


def figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Of a run's `metrics.json`: val and test from the kept epoch, and then the best epoch on test, labelled."""
    found = {"val": metrics["val"]["accuracy"]} if metrics.get("val") else {}
    if metrics.get("test"):
        test = headline(metrics["test"])
        if test.get("min3") == test["accuracy"]:  # as wherever a question has one answer
            del test["min3"]
        found |= {"test": test.pop("accuracy"), **test}
    if metrics.get("swapped"):
        found["another image"] = metrics["swapped"]["accuracy"]
    if metrics.get("best_on_test"):
        found[OPTIMISTIC] = metrics["best_on_test"]["accuracy"]
    return found | {f"on {name}": one["accuracy"] for name, one in metrics.get("elsewhere", {}).items() if one}


def spread(values: Sequence[float]) -> str:
    """The mean ± the sample standard deviation."""
    return f"{mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(values) > 1 else "") if values else "-"


def results_table(rows: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[list[str]]:
    """A header; the floors; and a row for each label, from the metrics of its seeds, all on one dataset."""
    known = {key: metrics[key] for runs in rows.values() for metrics in runs for key in FLOORS if metrics.get(key)}
    floors = [(label, "-", [figures({"test": known[key]})]) for key, label in FLOORS.items() if key in known]
    trained = [(label, str(len(runs)), list(map(figures, runs))) for label, runs in rows.items()]
    columns = list(dict.fromkeys(name for _, _, found in trained for one in found for name in one))
    return [["", "seeds", *columns]] + [
        [label, seeds, *(spread([one[name] for one in found if name in one]) for name in columns)]
        for label, seeds, found in floors + trained
    ]


def across_datasets(tables: Mapping[str, list[list[str]]]) -> list[list[str]]:
    """Several datasets' tables side by side, with only test accuracy, RMSE and the difference."""
    columns = {
        f"{dataset}: {name}": {row[0]: row[table[0].index(name)] for row in table[1:]}
        for dataset, table in tables.items()
        for name in table[0]
        if name in ("seeds", "test", "rmse", "against", "gain (95%)", "needs the image (95%)")
    }
    labels = dict.fromkeys(row[0] for table in tables.values() for row in table[1:])
    return [["", *columns], *([label, *(column.get(label, "-") for column in columns.values())] for label in labels)]
