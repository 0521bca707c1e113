"""`audit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from unprior.commands.options import JsonOption, PhotosOption, Split, StoreOption
from unprior.output import printing


def audit(
    subject: str | None = None,
    *,
    model: str | None = None,
    photos: PhotosOption = None,
    probes: Path | None = None,
    answers: Path | None = None,
    dataset: str | None = None,
    split: Split = "test",
    limit: Annotated[int | None, Parameter(validator=Number(gte=1))] = None,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    fresh: bool = False,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Find a dataset's shortcuts, or see whether a model looks at the image.

    Parameters
    ----------
    subject
        A dataset, by default the one last built; or a run's folder.
    model
        With a dataset: a model on the hub, a folder, or module:function. With a run of your own model: its module:Name.
    probes
        Write the questions and images to ask into this new folder.
    answers
        A table of the answers to those probes, or of ordinary predictions.
    dataset
        Audit the run on this dataset instead of its own.
    split
        The split to ask.
    limit
        Ask a sample of this many questions.
    seed
        Of the sample, and of the swap of images.
    fresh
        Ask the model again, even what it has answered before.
    """
    from unprior.auditing import subjects
    from unprior.auditing.printing import print_audit

    found = subjects.audit(
        subject,
        model=model,
        photos=photos or (),
        probes=probes,
        answers=answers,
        dataset=dataset,
        split=split,
        limit=limit,
        seed=seed,
        fresh=fresh,
        store=store,
    )
    (printing.print_json if json else print_audit)(found)
