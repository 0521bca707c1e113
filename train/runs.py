"""Training on a dataset of the store, into a run folder."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from unprior.eval.predictions import Predictions
from unprior.eval.scoring import SCORERS
from unprior.eval.swaps import other_images
from unprior.eval.vqa import Metrics
from unprior.store import locks
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.runs import (
    CHECKSUMS_FILE,
    METRICS_FILE,
    RETIRED_FILE,
    RUN_FILE,
    RunRecord,
    finish_run,
    free_the_name_last,
    is_finished,
    read_finished_run,
    read_run,
    remember_run,
    set_aside,
)
from unprior.store.store import Store
from unprior.train.catalogue import TASKS
from unprior.train.config import Config, resolve
from unprior.train.evaluation import write_split_results
from unprior.train.plugins import import_plugin
from unprior.train.processes import Processes
from unprior.train.trackers import check_trackers
from unprior.userio.errors import UserError
from unprior.userio.files import FORMAT, read_json, write_json
from unprior.userio.progress import say


def plan_run(dataset: Dataset, overrides: Mapping[str, Any]) -> tuple[Config, RunRecord]:
    """`overrides` is a `[train]` table from the user, and may name `model` and `method`, also as `module:Name`."""
    for key in ("model", "method"):
        import_plugin(overrides.get(key))
    config = resolve(dataset.task, TASKS[dataset.task].defaults_for(dataset.stages), dataset.train, overrides)
    if dataset.samples.train == 0:
        raise UserError(f"{dataset.name!r} has only test questions. Score a run on it: unprior eval RUN --dataset NAME")
    check_trackers(config.loop.log)
    stages = dataset.require(dataset.with_coverage(config.stages()), f"{config.model} with {config.method}")
    names = (dataset.name, dataset.task, config.model, config.method)
    return config, RunRecord(FORMAT, *names, config.table(), stages, dataset.skip_missing, dataset.note, config.code())


def train(
    store: Store,
    dataset: Dataset,
    overrides: Mapping[str, Any] | None = None,
    out: Path | None = None,
    remember: bool = True,
) -> tuple[Path, Metrics]:
    """Train, or resume; then evaluate. `remember` makes it the run that `eval` takes by default."""
    config, record = plan_run(dataset, overrides or {})
    folder, processes = out or record.default_folder(), Processes.of_torchrun()
    with store.in_use():
        if processes.writes:
            free_the_name_last()
            if (folder / RETIRED_FILE).exists():
                set_aside(folder)
        for stage in record.stages.values():
            store.open(stage)
        if _is_shorter(folder, record) and processes.writes:
            with _claimed(folder):
                _reopen(folder, record)
        if not (folder / RETIRED_FILE).exists() and not _is_shorter(folder, record):
            _check_folder(folder, record)
        store.remember_run(folder)
        if is_finished(folder) and not _is_shorter(folder, record):
            read_finished_run(folder)
            say(f"{folder} is already trained.")
        else:
            with _claimed(folder) if processes.writes else nullcontext(), processes.joined(config.loop.device):
                _train(
                    store.corpus(record.stages, dataset.skip_missing, thorough=True), config, record, folder, processes
                )
    if remember:
        remember_run(folder)
    return folder, read_json(folder / METRICS_FILE, dict[str, Any])


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    with locks.alone(folder / ".lock", f"Another command is training {folder}."):
        for leftover in folder.glob(".*.*"):  # what a killed process was writing
            if re.fullmatch(r"\.[0-9a-f]{32}\..+", leftover.name):
                leftover.unlink()
        yield


def _is_shorter(folder: Path, record: RunRecord) -> bool:
    """Whether the folder holds this very training, with fewer epochs."""
    if not (folder / RUN_FILE).exists() or not (folder / "resume.safetensors").exists():
        return False
    held, epochs = read_run(folder), record.settings["epochs"]
    longer = msgspec.structs.replace(held, settings=held.settings | {"epochs": epochs})
    return held.settings["epochs"] < epochs and not longer.differences(record)


def _reopen(folder: Path, record: RunRecord) -> None:
    """What described the shorter run goes, its metrics first, which mark it as finished."""
    for pattern in (METRICS_FILE, CHECKSUMS_FILE, "metrics_*.json", "results_*.json", "predictions_*.safetensors"):
        for path in folder.glob(pattern):
            path.unlink()
    write_json(folder / RUN_FILE, record)
    differs = " The cosine schedule starts to follow the new length, so it will differ from a run of that length."
    say(
        f"Training {folder} on to {record.settings['epochs']} epochs."
        + differs * (record.settings.get("schedule") == "cosine")
    )


def _check_folder(folder: Path, record: RunRecord) -> None:
    if (folder / RUN_FILE).exists():
        if differences := read_run(folder).differences(record):
            listed = "".join(f"\n  {difference}" for difference in differences)
            raise UserError(f"{folder} holds a different run:{listed}\nChoose another --out, or remove that folder.")
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise UserError(f"{folder} is not empty, and is not a run. Choose another --out.")


def _train(corpus: Corpus, config: Config, record: RunRecord, folder: Path, processes: Processes) -> None:
    import torch

    from unprior.train.checkpoint import chosen
    from unprior.train.loop import fit
    from unprior.train.preparation import prepare

    training = prepare(corpus, config, processes)
    if processes.writes:
        write_json(folder / RUN_FILE, record)
    history = fit(training, folder)
    if not processes.writes:
        return
    training.predictor.save(folder)
    predictor, kept, test = training.predictor, chosen(history), training.test.questions
    predictor.dtype = torch.float32  # as when it is loaded, so that the saved predictions are those that it gives then
    for split, examples in {"val": training.val, "test": training.test}.items():
        if len(examples):
            predictions = predictor.predict(examples, config.loop.batch_size)
            predictions.save(Predictions.path(folder, split))
            if examples.questions.has_answers:
                answers = predictions.answers(predictor.card.answers)
                scored = SCORERS[config.task](examples.questions).metrics(answers, predictions.value)
                history[kept.epoch - 1] = kept = msgspec.structs.replace(kept, **{split: scored})
            if split == "test":
                write_split_results(folder, split, predictions, predictor.card.answers, test)

    metrics: Metrics = {"epoch": kept.epoch, "val": kept.val, "test": kept.test, "last": history[-1].test}
    metrics |= {"best_on_test": None, "best_on_test_epoch": None}
    if test.has_answers:
        if config.loop.watch:
            luckiest = max(history, key=lambda epoch: (epoch.test or {})["accuracy"])
            metrics |= {"best_on_test": luckiest.test, "best_on_test_epoch": luckiest.epoch}
        scorer = SCORERS[config.task](test)
        metrics |= {name: scorer.metrics(training.prior.floor(name, test)) for name in config.answers.floors}
        if (others := other_images(training.test.image_rows)) is not None:
            training.test.image_rows = others
            predictions = predictor.predict(training.test, config.loop.batch_size)
        metrics["swapped"] = (
            scorer.metrics(predictions.answers(predictor.card.answers), predictions.value)
            if others is not None or not corpus.features
            else None
        )
    finish_run(folder, metrics)
