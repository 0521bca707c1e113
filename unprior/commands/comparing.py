"""`compare`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from unprior.commands.options import (
    JsonOption,
    StoreOption,
)
from unprior.output import printing
from unprior.store.store import Store


def compare(
    *run: Path,
    against: Annotated[list[Path], Parameter(consume_multiple=True)],
    split: Literal["val", "test"] = "test",
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Give the difference in accuracy between two groups of runs, with its 95% interval.

    Parameters
    ----------
    run
        Runs that differ only by seed, or folders of them.
    against
        The runs to compare them with.
    split
        The split to compare on.
    """
    from unprior.eval.comparison import Comparer
    from unprior.output.comparisons import print_comparison
    from unprior.store.runs import runs_under
    from unprior.userio.errors import UserError

    if not run or not against:
        raise UserError("Name both sides: unprior compare RUN... --against RUN...")
    sides = [
        list(dict.fromkeys(one for folder in side for one in runs_under(folder) or [folder])) for side in (run, against)
    ]
    with (opened := Store(store)).in_use():
        found = Comparer(opened, split)(*sides)
    if json:
        printing.print_json(found.as_json())
    else:
        print_comparison(found)
