"""`ask`."""

from pathlib import Path

from unprior.commands.options import (
    JsonOption,
    ModelAgain,
    PhotosOption,
    StoreOption,
)
from unprior.output import printing
from unprior.store.store import Store
from unprior.userio.errors import UserError
from unprior.userio.progress import say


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
    from unprior.answering.runs import load_run

    loaded = load_run(run, store, model)
    answer = loaded.predict(photo, question)
    if answer.unknown_words:
        say(f"Words that the model does not know: {', '.join(answer.unknown_words)}")
    if out and not (answer.boxes and answer.scores):
        say(f"Nothing to draw: {'its features have no boxes' if answer.scores else 'this model scores no regions'}.")
    elif out:
        from unprior.augment.features.photos import open_photo
        from unprior.output.drawing import PhotoIndex, draw
        from unprior.userio.archives import Member

        if Path(photo).is_file() and out.exists() and out.samefile(photo):
            raise UserError(f"{out} is the photo itself. Choose another --out.")
        picture = (
            open_photo(Member(Path(photo)))
            if Path(photo).is_file()
            else PhotoIndex(photos or (), Store(store).cache).get(photo)
        )
        draw(out, picture, answer.size, answer.boxes, answer.scores, loaded.record.task == "count")
        say(f"Wrote {out}.")
    if json:
        printing.print_json(answer)
    elif answer.count is None:
        printing.print_table(("answer", "percent"), [(text, 100 * share) for text, share in answer.top])
    else:
        print(f"{answer.answer} (before rounding: {answer.count:.2f})")
