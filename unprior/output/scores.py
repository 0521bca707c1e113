"""Scores as tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from unprior.eval.summary import headline
from unprior.output.printing import print_table

if TYPE_CHECKING:
    pass


def print_metrics(results: Mapping[str, Mapping[str, Any] | None]) -> None:
    """A row for each result that exists."""
    if rows := {label: headline(metrics) for label, metrics in results.items() if metrics}:
        names = list(dict.fromkeys(name for row in rows.values() for name in row))
        print_table(("", *names), [(label, *map(row.get, names)) for label, row in rows.items()])


def print_by_count(metrics: Mapping[str, Any] | None) -> None:
    if metrics and "by_count" in metrics:
        print()
        rows = [(int(count), right, metrics["rmse_by_count"][count]) for count, right in metrics["by_count"].items()]
        print_table(("true count", "accuracy", "rmse"), rows)
