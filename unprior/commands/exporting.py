"""`export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior.commands.options import JsonOption, PhotosOption, Split, StoreOption
from unprior.output import printing
from unprior.store.store import Store

if TYPE_CHECKING:
    pass

Without = Annotated[list[str] | None, Parameter(help="A stage to leave out, such as features. Repeatable.")]
Force = Annotated[bool, Parameter(help="Replace a name that means something else, and recheck what is already there.")]
Name = Annotated[str | None, Parameter(help="The dataset's name on the other side; by default the same.")]
Options = Annotated[
    list[str] | None, Parameter(help="key=value for fsspec, such as endpoint_url=… or anon=true. Repeatable.")
]


def export(
    dataset: str,
    out: Path,
    *,
    format: Literal["vqa", "hdf5", "datasets", "trl", "trl-preference", "llava", "lmms-eval"] = "vqa",
    photos: PhotosOption = None,
    split: Split | None = None,
    negatives: bool = False,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Write a dataset for other trainers.

    Parameters
    ----------
    dataset
        Its name.
    out
        A new folder; for hdf5, a new file.
    format
        Official-layout JSON, one HDF5 file, or a Hugging Face dataset; or, with --photos, another tool's format.
    split
        Only this one. For lmms-eval it is test by default.
    negatives
        Also draw a mismatched image and question for each question of train and val.
    seed
        Of that draw.
    """
    from unprior.export.formats import export as write

    opened = Store(store)
    counts = write(opened, opened.dataset(dataset), out, format, seed if negatives else None, photos or (), split)
    if json:
        printing.print_json({"out": str(out), "samples": counts})
    else:
        print(f"Wrote {out}: " + ", ".join(f"{count:,} {split}" for split, count in counts.items()) + ".")
