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
    """Write one HTML file that shows which models guess, what a dataset gives away, and how runs compare.

    Parameters
    ----------
    subject
        Datasets, runs, folders of runs, and files of predictions; by default the last dataset. One brings its runs.
    out
        The file to write.
    """
    from unprior.report.page import write_report
    from unprior.report.subjects import subjects

    opened = Store(store)
    embedded = write_report(opened, *subjects(opened, subject), out, photos or ())
    if json:
        printing.print_json({"report": str(out)})
    else:
        print(f"Wrote {out}." if embedded or photos else f"Wrote {out}. With --photos FOLDER, it shows the photos too.")
