"""`export`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior.commands.options import JsonOption, PhotosOption, Split, StoreOption
from unprior.output import printing
from unprior.store.store import Store


def export(
    dataset: str,
    out: Path,
    *,
    format: Literal["vqa", "hdf5", "datasets", "trl", "trl-preference", "llava", "lmms-eval"] = "vqa",
    photos: PhotosOption = None,
    split: Split | None = None,
    no_added: bool = False,
    rejected: Path | None = None,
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
        Official-layout JSON, one HDF5 file, or a Hugging Face dataset; or another tool's format, with the photos.
    split
        Only this one. For lmms-eval it is test by default.
    no_added
        Leave the dataset's added samples out of train.
    rejected
        For trl-preference: a table from audit --save, whose blind answers are rejected in place of the prior's.
    negatives
        Also draw a mismatched image and question for each question of train and val.
    seed
        Of that draw.
    """
    from unprior.export.formats import export as write

    opened = Store(store)
    counts = write(
        opened,
        opened.dataset(dataset),
        out,
        format,
        negatives_seed=seed if negatives else None,
        photos=photos or (),
        split=split,
        added=not no_added,
        rejected=rejected,
    )
    if json:
        printing.print_json({"out": str(out), "samples": counts})
    else:
        print(f"Wrote {out}: " + ", ".join(f"{count:,} {split}" for split, count in counts.items()) + ".")
