"""What `ls` and `show` print."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from unprior.output.printing import print_table
from unprior.output.tabulating import printable

if TYPE_CHECKING:
    pass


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
