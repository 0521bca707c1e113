"""Putting a report together."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from unprior.auditing.subjects import audit
from unprior.output.drawing import PhotoIndex
from unprior.report.audit_section import audit_sections
from unprior.report.dataset_section import dataset_section
from unprior.report.frames import Frames
from unprior.report.runs_section import comparable, runs_section
from unprior.store.datasets import Dataset
from unprior.store.runs import RUNS, is_finished, read_finished_run, runs_under
from unprior.store.store import Store
from unprior.userio.errors import UserError, examples, suggest
from unprior.userio.files import write_bytes
from unprior.userio.progress import say

_BYTES_OF_PARAPHRASES = 12_000_000


def _finished(folder: Path) -> list[Path]:
    runs = runs_under(folder)
    if unfinished := [run for run in runs if run != folder and not is_finished(run)]:
        say(f"Leaving out what is unfinished or retired: {examples(unfinished)}")
    return [run for run in runs if run not in unfinished]


def subjects(store: Store, names: Sequence[str]) -> tuple[list[Dataset], list[Path]]:
    """A name is a dataset, a run, a folder of runs, or a file of predictions, which is audited.

    With none: the last dataset, and its runs.
    """
    if not names:
        return [dataset := store.dataset()], _finished(RUNS / dataset.name)
    datasets, runs, predictions = [], [], []
    for name in dict.fromkeys(names):
        if name.partition("@")[0] in store.dataset_names():
            datasets.append(store.dataset(name))
        elif Path(name).is_file():
            predictions.append(name)
        elif found := _finished(Path(name)):
            runs += found
        else:
            raise UserError(
                f"{name} is no run, folder of finished runs or dataset. {suggest(name, store.dataset_names())}"
            )
    if predictions and not datasets:
        datasets.append(store.dataset(read_finished_run(runs[0]).dataset if runs else None))
    for name in predictions:
        audit(datasets[0].name, answers=name, store=store.root)
    return datasets, runs


def write_report(
    store: Store, datasets: Sequence[Dataset], runs: Sequence[Path], out: Path, photos: Sequence[Path] = ()
) -> None:
    frames = Frames(PhotoIndex(photos, store.cache) if photos else None)
    with store.in_use():
        finished = {run: read_finished_run(run) for run in runs}
        compared = [runs_section(store, records, frames) for records in comparable(finished)]
        audited = audit_sections(
            store,
            [*((one.name, one.stages) for one in datasets), *((one.dataset, one.stages) for one in finished.values())],
            frames,
        )
        charted = {section["split"] for section in compared if "distributions" in section}
        described = [
            dataset_section(
                store,
                one,
                frames,
                _BYTES_OF_PARAPHRASES // len(datasets),
                getattr(one.stages.get("split"), "version", "") not in charted,
            )
            for one in datasets
        ]
    if frames.lacking:
        say(f"No photo for {len(frames.lacking)} of the images, which get a blank frame: {examples(frames.lacking)}")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    names = dict.fromkeys([*(section["name"] for section in compared), *(dataset.name for dataset in datasets)])
    page = environment.get_template("page.html").render(
        title=", ".join(names), compared=compared, audited=audited, described=described, photos=frames.photos
    )
    write_bytes(out, page.encode())
