"""`ls`, `show` and `diff`."""

from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior.commands.options import JsonOption, Split, StoreOption
from unprior.output import printing
from unprior.output.contents import print_contents, print_rows
from unprior.store.store import Store

_ROWS_SHOWN = 20


def ls(*, store: StoreOption = None, json: JsonOption = False) -> None:
    """List the store's datasets and artifacts."""
    from unprior.api.listing import contents

    opened = Store(store)
    listing = contents(opened)
    if json:
        printing.print_json(listing)
    else:
        print_contents(opened.root, **listing)


def show(
    dataset: str | None = None,
    *,
    split: Split | None = None,
    added: bool = False,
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
    added
        Only the added training samples, which otherwise follow the questions.
    limit
        The most rows; by default 20, or all of them with --json.
    """
    from unprior.api.listing import rows

    opened = Store(store)
    with opened.in_use():
        if limit is None and not json:
            limit = _ROWS_SHOWN
        records = rows(opened, opened.dataset(dataset), split, limit, added)
        if json:
            for record in records:
                printing.print_json(record)
        else:
            print_rows(list(records))


def diff(dataset: str, other: str, *, store: StoreOption = None, json: JsonOption = False) -> None:
    """Say what differs between two datasets: questions, photos, splits, paraphrases, added samples and settings.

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
    changes = differences.diff(opened, opened.dataset(dataset), opened.dataset(other))
    if json:
        printing.print_json(changes)
    else:
        print(*map(printable, differences.describe(changes)), sep="\n")
