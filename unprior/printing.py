"""What the commands print on standard output: tables for people, JSON for programs."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from unprior.eval.summary import FLOORS, headline
from unprior.tabulating import as_text, printable

if TYPE_CHECKING:
    from unprior.eval.comparison import Comparison
    from unprior.flows.augment import Report


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float | int):
            return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
        return "-" if value is None else str(value)

    print(as_text([header, *([cell(value) for value in row] for row in rows)]))


def print_title(title: str, note: str) -> None:
    print("", *map(printable, filter(None, (title, note))), "", sep="\n")


def print_report(report: "Report") -> None:
    print_title(f"Dataset {report.dataset}", report.note)
    print_table(
        ("stage", "status", "version", "seconds"),
        [(name, stage.status, stage.version, stage.seconds) for name, stage in report.stages.items()],
    )
    if reasons := [f"{name}: {stage.why}" for name, stage in report.stages.items() if stage.why]:
        print("", *map(printable, reasons), sep="\n")
    if rows := report.samples.rows([name for name, stage in report.stages.items() if stage.version]):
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


def print_comparison(found: "Comparison") -> None:
    rows = {"all": (found.difference, found.interval)}
    rows |= {kind: (one, found.intervals_by_answer_type[kind]) for kind, one in found.by_answer_type.items()}
    print_table(("answers", "difference", "95% from", "to"), [(kind, one, *ends) for kind, (one, ends) in rows.items()])
    low, high = found.interval
    verdict = "a gain" if low > 0 else "a loss" if high < 0 else "within the noise"
    print(f"\n{found.accuracy:.2f} against {found.against:.2f} on {found.questions:,} questions: {verdict}.")
    if min(found.runs) < 2:
        print("With one run on a side, the interval leaves out how much a seed changes. Train more seeds.")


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
    if states := [state for one in datasets if len(one["states"]) > 1 for state in one["states"]]:
        print()
        rows = [
            (one["name"], *(getattr(one["samples"], size) for size in sizes), " ".join(one["changed"]))
            for one in states
        ]
        print_table(("state", *sizes, "changed"), rows)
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
        for name, value in list(record.items())[3:]:
            if name == "paraphrases":
                value = value[1:] or None
                name = "and"
            if isinstance(value, list):
                value = (" | " if all(isinstance(one, str) for one in value) else " ").join(
                    map(str, value[:10])
                ) + " ..." * (len(value) > 10)
            if value is not None and value == value:  # an unknown number is NaN
                lines.append(f"  {name:<11} {value}")
        print("\n".join(map(printable, lines)))
