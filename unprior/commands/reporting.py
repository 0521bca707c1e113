"""`report`."""

from pathlib import Path

from unprior.commands.options import (
    JsonOption,
    PhotosOption,
    StoreOption,
)
from unprior.output import printing
from unprior.store.store import Store


def report(
    *subject: str,
    out: Path = Path("report.html"),
    photos: PhotosOption = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Write one HTML file that shows datasets and compares runs.

    Parameters
    ----------
    subject
        Datasets, runs, folders of runs, and files of predictions; by default the dataset last built, and its runs.
    out
        The file to write.
    """
    from unprior.report.page import subjects, write_report

    opened = Store(store)
    write_report(opened, *subjects(opened, subject), out, photos or ())
    if json:
        printing.print_json({"report": str(out)})
    else:
        print(f"Wrote {out}." + (" With --photos, the boxes are drawn on the photos." if not photos else ""))
