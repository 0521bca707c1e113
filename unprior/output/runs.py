"""What `train` prints."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from unprior.eval.summary import FLOORS
from unprior.output.printing import print_title
from unprior.output.scores import print_metrics

if TYPE_CHECKING:
    pass


def print_training(run: object, metrics: Mapping[str, Any], note: str) -> None:
    print_title(f"Run {run}", note)
    print_metrics(
        {
            f"val, epoch {metrics['epoch']} (kept)": metrics["val"],
            f"test, epoch {metrics['epoch']} (kept)": metrics["test"],
            "test, with another image": metrics.get("swapped"),
            "test, last epoch": metrics["last"],
            f"test, its best epoch, {metrics['best_on_test_epoch']} (optimistic)": metrics["best_on_test"],
            **{f"test, {label} (no training)": metrics.get(key) for key, label in FLOORS.items()},
        }
    )
    if metrics["test"] and metrics["test"]["accuracy"] < (metrics.get("prior") or {}).get("accuracy", 0):
        print("\nOn test, this run scores below the prior, which answers from the question's type alone.")
