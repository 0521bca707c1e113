"""Scores as tables."""

from collections.abc import Mapping
from typing import Any

from unprior.eval.summary import headline
from unprior.output.printing import print_table

_BESIDE_ACCURACY = {
    "accuracy_unweighted": "unweighted",
    "accuracy_by_row": "by row",
    "accuracy_first_pass": "first pass",
    "direct_answer": "direct answers",
    "no_choice_rate": "no choice",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "yes_rate": "yes-rate",
}
"""The figures that only some metrics have, and their headings."""


def _figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    beside = {heading: metrics[key] for key, heading in _BESIDE_ACCURACY.items() if key in metrics}
    figures = {"accuracy": metrics["accuracy"]} | beside | headline(metrics)
    if len(metrics.get("by_answer_type", ())) == 1:
        figures.pop(min(metrics["by_answer_type"]), None)
    return figures


def print_metrics(results: Mapping[str, Mapping[str, Any] | None]) -> None:
    """Print a row for each result that exists. `min3` is left out unless it differs from an accuracy."""
    rows = {label: _figures(metrics) for label, metrics in results.items() if metrics}
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    if all(f"{row.get('min3', row['accuracy']):.2f}" == f"{row['accuracy']:.2f}" for row in rows.values()):
        names = [name for name in names if name != "min3"]
    if rows:
        print_table(("", *names), [(label, *map(row.get, names)) for label, row in rows.items()])


def print_by_count(metrics: Mapping[str, Any] | None) -> None:
    if metrics and "by_count" in metrics:
        print()
        errors = metrics["rmse_by_count"]
        rows = [(int(count), accuracy, errors.get(count)) for count, accuracy in metrics["by_count"].items()]
        print_table(("true count", "accuracy", "rmse"), rows)


def print_by_columns(metrics: Mapping[str, Any]) -> None:
    """Print a table for each of the user's columns by which the score was broken down."""
    for column, accuracies in metrics.get("by", {}).items():
        print()
        sizes = metrics["questions_by"][column]
        rows = [(value or "(empty)", sizes[value], accuracy) for value, accuracy in accuracies.items()]
        print_table((column, "questions", "accuracy"), rows)
