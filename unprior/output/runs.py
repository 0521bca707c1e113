"""What `train` prints."""

from collections.abc import Mapping
from typing import Any

import msgspec

from unprior.eval.comparison import ALL
from unprior.eval.intervals import Estimate
from unprior.eval.summary import FLOORS
from unprior.output.printing import print_table, print_title
from unprior.output.scores import print_metrics


def print_training(run: object, metrics: Mapping[str, Any], note: str) -> None:
    print_title(f"Run {run}", note)
    floors = {label: metrics[key] for key, label in FLOORS.items() if metrics.get(key)}
    print_metrics(_trained_rows(metrics) | {f"test, {label} (no training)": floor for label, floor in floors.items()})
    if metrics.get("needs_image"):
        _print_needs_image(metrics["needs_image"])
    above = [label for label, floor in floors.items() if floor["accuracy"] > metrics["test"]["accuracy"]]
    if above:
        print(f"\nOn test, this run scores below what takes no training: {', '.join(above)}.")


def _trained_rows(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Give each epoch's test score once, whether it is the kept, the last or the best."""
    kept, best, test = metrics["epoch"], metrics["best_on_test_epoch"], metrics["test"]
    rows = {
        f"val, epoch {kept} (kept)": metrics["val"],
        f"test, epoch {kept} (kept)": test,
        "test, with another image": metrics.get("swapped"),
    }
    if metrics["last"] != test:
        rows["test, last epoch"] = metrics["last"]
    if metrics["best_on_test"] not in (test, metrics["last"]):
        rows[f"test, its best epoch, {best} (optimistic)"] = metrics["best_on_test"]
    return rows


def _print_needs_image(parts: Mapping[str, Any]) -> None:
    estimates = msgspec.convert(parts, dict[str, Estimate])
    if len(estimates) == 2:  # a lone answer type would repeat the whole
        estimates = {ALL: estimates[ALL]}
    print("\nThe points that need the image: test, less test with another image.\n")
    rows = [(kind, estimate.questions, f"{estimate:+.2f}") for kind, estimate in estimates.items()]
    print_table(("answers", "questions", "needs the image (95%)"), rows)
