"""`ls`, `show`, `report` and `ask`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior import printing
from unprior.commands.options import (
    JsonOption,
    ModelAgain,
    PhotosOption,
    Split,
    StoreOption,
)
from unprior.store.store import Store
from unprior.userio.errors import UserError
from unprior.userio.progress import say


def ls(*, store: StoreOption = None, json: JsonOption = False) -> None:
    """List the store's datasets and artifacts."""
    from unprior.listing import contents

    found = contents(opened := Store(store))
    if json:
        printing.print_json(found)
    else:
        printing.print_contents(opened.root, **found)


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
    from unprior.listing import rows

    opened = Store(store)
    with opened.in_use():
        records = rows(opened, opened.dataset(dataset), split, 20 if limit is None and not json else limit)
        if json:
            for record in records:
                printing.print_json(record)
        else:
            printing.print_rows(list(records))


def diff(dataset: str, other: str, *, store: StoreOption = None, json: JsonOption = False) -> None:
    """Say what differs between two datasets: questions, photos, splits, paraphrases and settings.

    Parameters
    ----------
    dataset
        The earlier one. NAME@N is an earlier state of a dataset, as ls numbers them.
    other
        The later one.
    """
    from unprior import differences
    from unprior.tabulating import printable

    opened = Store(store)
    found = differences.diff(opened, opened.dataset(dataset), opened.dataset(other))
    if json:
        printing.print_json(found)
    else:
        print(*map(printable, differences.describe(found)), sep="\n")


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


def ask(
    run: Path,
    photo: str,
    question: str,
    *,
    out: Path | None = None,
    photos: PhotosOption = None,
    model: ModelAgain = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Ask a trained model about a photo.

    Parameters
    ----------
    run
        A run's folder.
    photo
        A photo's file, or the id of an image of the run's dataset.
    question
        In quotes.
    out
        Draw the boxes that the model used into this picture.
    """
    from unprior.asking import load_run

    loaded = load_run(run, store, model)
    answer = loaded.predict(photo, question)
    if answer.unknown_words:
        say(f"Words that the model does not know: {', '.join(answer.unknown_words)}")
    if out and not (answer.boxes and answer.scores):
        say(f"Nothing to draw: {'its features have no boxes' if answer.scores else 'this model scores no regions'}.")
    elif out:
        from unprior.augment.features.photos import open_photo
        from unprior.drawing import Album, draw
        from unprior.userio.archives import Member

        if Path(photo).is_file() and out.exists() and out.samefile(photo):
            raise UserError(f"{out} is the photo itself. Choose another --out.")
        picture = (
            open_photo(Member(Path(photo)))
            if Path(photo).is_file()
            else Album(photos or (), Store(store).cache).get(photo)
        )
        draw(out, picture, answer.size, answer.boxes, answer.scores, loaded.record.task == "count")
        say(f"Wrote {out}.")
    if json:
        printing.print_json(answer)
    elif answer.count is None:
        printing.print_table(("answer", "percent"), [(text, 100 * share) for text, share in answer.top])
    else:
        print(f"{answer.answer} (before rounding: {answer.count:.2f})")
