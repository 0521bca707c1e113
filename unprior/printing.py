"""What the commands print on standard output: tables for people, JSON for programs."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from unprior.flows.augment import Report


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def _printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned text, numbers to the right. It is never wrapped or cut, and users' text is never markup."""

    def cell(value: object) -> str:
        if isinstance(value, float | int):
            return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
        return "-" if value is None else _printable(str(value))

    columns = []
    for name, *values in zip(header, *rows, strict=True):
        cells = [name, *map(cell, values)]
        align = str.rjust if any(isinstance(value, float | int) for value in values) else str.ljust
        columns.append([align(text, max(map(len, cells))) for text in cells])
    print("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def print_report(report: "Report") -> None:
    print(f"\nDataset {report.dataset}\n")
    print_table(
        ("stage", "status", "version", "seconds"),
        [(name, stage.status, stage.version, stage.seconds) for name, stage in report.stages.items()],
    )
    if (samples := report.samples).train is not None:
        rows: list[tuple[str, int | None]] = [("train", samples.train), ("val", samples.val), ("test", samples.test)]
        if samples.left_out:
            rows.append(("left out: no features", samples.left_out))
        if samples.generated:
            each = samples.generated // 4
            rows += [(f"  positive {kind} (stored)", each) for kind in ("questions", "images")]
            rows += [(f"  negative {kind} (drawn in each batch)", each) for kind in ("questions", "images")]
            rows.append(("generated", samples.generated))
        print()
        print_table(("samples", "count"), rows)


def headline(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """A result's headline figures."""
    named = {"accuracy": metrics["accuracy"], "min3": metrics.get("accuracy_min3"), "rmse": metrics.get("rmse")}
    by_type = metrics.get("by_answer_type", {})
    named |= {kind: by_type.get(kind) for kind in ("yes/no", "number", "other")} | by_type
    named |= {kind: metrics.get("by_kind", {}).get(kind) for kind in ("simple", "complex")}
    return {name: value for name, value in named.items() if value is not None}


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


def print_training(run: object, metrics: Mapping[str, Any]) -> None:
    print(f"\nRun {run}\n")
    print_metrics(
        {
            f"val, epoch {metrics['epoch']} (kept)": metrics["val"],
            f"test, epoch {metrics['epoch']} (kept)": metrics["test"],
            "test, last epoch": metrics["last"],
            f"test, its best epoch, {metrics['best_on_test_epoch']} (optimistic)": metrics["best_on_test"],
            "test, question-only prior": metrics["prior"],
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
            lines.insert(2, f"  paraphrase  {record['paraphrase']}  ({record['route']}, {record['similarity']:.2f})")
        if regions := record.get("regions"):
            lines.append(f"  regions     {' '.join(map(str, regions[:10]))}{' ...' * (len(regions) > 10)}")
        print("\n".join(map(_printable, lines)))
