"""What `ls` and `show` print."""

import math
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from unprior.output.printing import print_table
from unprior.output.tabulating import printable

Row = Mapping[str, Any]
_SPLITS = ("train", "val", "test")
_MOST_LISTED = 10
_IN_THE_HEADING = ("question_id", "image", "split", "source", "parent")


def _sizes(state: Row, names: Sequence[str]) -> list[int | None]:
    return [sum(state["added"].values()) if name == "added" else getattr(state["samples"], name) for name in names]


def print_contents(root: object, datasets: Sequence[Row], artifacts: Sequence[Row]) -> None:
    if not datasets and not artifacts:
        print(f"The store {root} is empty. Build a dataset with `unprior augment RECIPE`, or try `unprior demo`.")
        return
    has_added = any(state["added"] for dataset in datasets for state in dataset["states"])
    sizes = (*_SPLITS, "added") if has_added else _SPLITS
    print_table(
        ("dataset", "task", *sizes, "stages"),
        [(row["name"], row["task"], *_sizes(row, sizes), " ".join(row["stages"])) for row in datasets],
    )
    states = [state for dataset in datasets if len(dataset["states"]) > 1 for state in dataset["states"]]
    if states:
        print()
        rows = [(state["name"], *_sizes(state, sizes), " ".join(state["changed"])) for state in states]
        print_table(("state", *sizes, "changed"), rows)
    for dataset in datasets:
        if dataset["note"]:
            print(printable(f"{dataset['name']}: {dataset['note']}"))
    print()
    print_table(
        ("stage", "version", "MB", "built (UTC)", "datasets"),
        [
            (row["stage"], row["version"], row["bytes"] / 1e6, f"{row['created']:%F %R}", ", ".join(row["datasets"]))
            for row in artifacts
        ],
    )


def _heading(record: Row) -> str:
    heading = f"{record['question_id']}  {record['split'] or ''}  image {record['image']}"
    if "source" in record:
        heading += f"  added by {record['source']}"
        if record["parent"] is not None:
            heading += f", from question {record['parent']}"
    return heading


def _cell(value: Any) -> str | None:
    """Spell a value in one line. Returns None for one that says nothing."""
    if value is None or value == [] or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, list):
        return str(value)
    separator = " | " if all(isinstance(item, str) for item in value) else " "
    text = separator.join(map(str, value[:_MOST_LISTED]))
    return f"{text} ..." if len(value) > _MOST_LISTED else text


def print_rows(records: Sequence[Row]) -> None:
    """Print a block for each question, since a table would be too wide to read."""
    for record in records:
        lines = [_heading(record)]
        for name, value in record.items():
            if name == "paraphrases":  # the first is the `paraphrase` above it
                name, value = "and", value[1:]
            if name == "options" and isinstance(value, list):
                value = [f"{label}. {option}" for label, option in zip(ascii_uppercase, value, strict=False)]
            if name == "choice" and "options" in record and value is not None:
                value = ascii_uppercase[value]
            if name not in _IN_THE_HEADING and _cell(value) is not None:
                lines.append(f"  {name:<11} {_cell(value)}")
        print("\n".join(map(printable, lines)))
