"""`ls`, `show` and `diff`."""

from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior.commands.options import (
    JsonOption,
    Split,
    StoreOption,
)
from unprior.output import printing
from unprior.output.contents import print_contents, print_rows
from unprior.store.store import Store


def ls(*, store: StoreOption = None, json: JsonOption = False) -> None:
    """List the store's datasets and artifacts."""
    from unprior.api.listing import contents

    found = contents(opened := Store(store))
    if json:
        printing.print_json(found)
    else:
        print_contents(opened.root, **found)


def show(
    dataset: str | None = None,
    *,
    split: Split | None = None,
    limit: Annotated[int | None, Parameter(validator=Number(gte=0))] = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Print a dataset's rows.

    Parameters
    ----------
    dataset
        By default the one last built.
    split
        Only the rows of this split.
    limit
        The most rows; by default 20, or all of them with --json.
    """
    from unprior.api.listing import rows

    opened = Store(store)
    with opened.in_use():
        records = rows(opened, opened.dataset(dataset), split, 20 if limit is None and not json else limit)
        if json:
            for record in records:
                printing.print_json(record)
        else:
            print_rows(list(records))


def diff(dataset: str, other: str, *, store: StoreOption = None, json: JsonOption = False) -> None:
    """Say what differs between two datasets: questions, photos, splits, paraphrases and settings.

    Parameters
    ----------
    dataset
        The earlier one. NAME@N is an earlier state of a dataset, as ls numbers them.
    other
        The later one.
    """
    from unprior.api import differences
    from unprior.output.tabulating import printable

    opened = Store(store)
    found = differences.diff(opened, opened.dataset(dataset), opened.dataset(other))
    if json:
        printing.print_json(found)
    else:
        print(*map(printable, differences.describe(found)), sep="\n")
