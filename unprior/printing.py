"""What the commands print on standard output: tables for people, JSON for programs."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from unprior.eval.summary import FLOORS, headline
from unprior.tabulating import as_text, printable

if TYPE_CHECKING:
    from unprior.flows.augment import Report


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float | int):
            return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
        return "-" if value is None else str(value)

    print(as_text([header, *([cell(value) for value in row] for row in rows)]))


def _print_title(title: str, note: str) -> None:
    print("", *map(printable, filter(None, (title, note))), "", sep="\n")


def print_report(report: "Report") -> None:
    _print_title(f"Dataset {report.dataset}", report.note)
    print_table(
        ("stage", "status", "version", "seconds"),
        [(name, stage.status, stage.version, stage.seconds) for name, stage in report.stages.items()],
    )
    if rows := report.samples.rows():
        print()
        print_table(("samples", "count"), rows)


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


def print_training(run: object, metrics: Mapping[str, Any], note: str) -> None:
    _print_title(f"Run {run}", note)
    print_metrics(
        {
            f"val, epoch {metrics['epoch']} (kept)": metrics["val"],
            f"test, epoch {metrics['epoch']} (kept)": metrics["test"],
            "test, last epoch": metrics["last"],
            f"test, its best epoch, {metrics['best_on_test_epoch']} (optimistic)": metrics["best_on_test"],
            **{f"test, {label} (no training)": metrics.get(key) for key, label in FLOORS.items()},
        }
    )


def print_contents(root: object, datasets: Sequence[Mapping[str, Any]], artifacts: Sequence[Mapping[str, Any]]) -> None:
    if not datasets and not artifacts:
        print(f"The store {root} is empty. Build a dataset with `make augment`, or try `make demo`.")
        return
    sizes = ("train", "val", "test")
    print_table(
        ("dataset", "task", *sizes, "stages"),
        [
            (one["name"], one["task"], *(getattr(one["samples"], size) for size in sizes), " ".join(one["stages"]))
            for one in datasets
        ],
    )
    for one in datasets:
        if one["note"]:
            print(printable(f"{one['name']}: {one['note']}"))
    print()
    print_table(
        ("stage", "version", "MB", "built (UTC)", "datasets"),
        [
            (one["stage"], one["version"], one["bytes"] / 1e6, f"{one['created']:%F %R}", ", ".join(one["datasets"]))
            for one in artifacts
        ],
    )


def print_rows(records: Sequence[Mapping[str, Any]]) -> None:
    """A block for each question: a table would be too wide to read."""
    for record in records:
        lines = [f"{record['question_id']}  {record['split'] or ''}  image {record['image']}"]
        lines += [f"  {name:<11} {record[name]}" for name in ("question", "answer", "concept") if record.get(name)]
        if "paraphrase" in record:
            rating = "" if math.isnan(record["similarity"]) else f", {record['similarity']:.2f}"
            lines.insert(2, f"  paraphrase  {record['paraphrase']}  ({record['route']}{rating})")
        if regions := record.get("regions"):
            lines.append(f"  regions     {' '.join(map(str, regions[:10]))}{' ...' * (len(regions) > 10)}")
        print("\n".join(map(printable, lines)))
