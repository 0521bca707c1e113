"""Evaluating a run: from its saved predictions where it has them, which needs no torch."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from unprior.eval.official import write_results
from unprior.eval.predictions import Predictions
from unprior.eval.scoring import SCORERS
from unprior.eval.vqa import Metrics
from unprior.store.artifacts import Record
from unprior.store.card import read_card
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.overlap import overlap
from unprior.store.questions import Questions
from unprior.store.runs import RunRecord, read_finished_run
from unprior.store.store import Store
from unprior.store.tables import rows_of
from unprior.train.config import stages_of
from unprior.userio.errors import UserError
from unprior.userio.files import write_json
from unprior.userio.progress import progress, say
from unprior.userio.settings import Table


def write_split_results(
    run: Path, split: str, predictions: Predictions, vocabulary: list[str], questions: Questions | None = None
) -> Path:
    path = run / f"results_{split}.json"
    write_results(
        path, questions.ids() if questions else predictions.question_id.tolist(), predictions.answers(vocabulary)
    )
    return path


def evaluate(
    store: Store, run: Path, split: str = "test", dataset: Dataset | None = None
) -> tuple[Path, Metrics | None]:
    """Write the results file of a split, and score it if it has answers.

    By default that is on the run's own versions. With `dataset`, the files carry its name, beside the run's own.
    """
    record, name = read_finished_run(run), f"{dataset.name}_{split}" if dataset else split
    if dataset is None and (saved := Predictions.path(run, split)).exists():
        predictions = Predictions.load(saved)
        questions = Questions.read(store.open(record.stages["questions"]).path)
        questions = questions.take(rows_of(predictions.question_id, questions.question_id))
    else:
        questions, predictions = _predict(store, run, record, split, dataset)
    warn_of_overlap(store, record, questions)
    vocabulary = read_card(run).answers
    path, answers = write_split_results(run, name, predictions, vocabulary, questions), predictions.answers(vocabulary)
    metrics = SCORERS[record.task](questions).metrics(answers, predictions.value) if questions.has_answers else None
    if dataset:
        predictions.save(Predictions.path(run, name))
        versions = {stage: one.version for stage, one in dataset.stages.items()}
        described = {"dataset": dataset.name, "split": split, "stages": versions, "metrics": metrics}
        write_json(run / f"metrics_{name}.json", described)
    return path, metrics


def warn_of_overlap(store: Store, record: RunRecord, questions: Questions) -> None:
    if all(store.has(record.stages[stage]) for stage in stages_of(())):  # a run may come without its store
        own = store.corpus({stage: record.stages[stage] for stage in stages_of(())})
        shared = overlap(own.questions.take(own.rows("train", *["val"] * record.settings["use_val"])), questions)
        if shared.images:
            say(
                f"Warning: the run trained on {shared.images:,} of these {len(set(questions.image_id.tolist())):,} "
                f"images, going by their names, and on {shared.questions:,} of these {len(questions):,} questions."
            )


def _check_features(own: Table, other: Table, name: str) -> None:
    """Of imported features, only the width is known."""
    if "photos" in own and "photos" in other:
        keys = sorted((own.keys() | other.keys()) - {"photos", "bad_rows", "precision"})
        if changed := [
            f"{key} is {other.get(key)}, not {own.get(key)}" for key in keys if own.get(key) != other.get(key)
        ]:
            raise UserError(
                f"The features of {name!r} were made with other settings than the run's: {'; '.join(changed)}.\n"
                "Build that dataset with the run's [features]."
            )
    elif "photos" in own or "photos" in other:
        say("Warning: one side's features are imported, so nothing shows that the same encoder made both.")


def open_for_prediction(
    store: Store,
    record: RunRecord,
    reads: Iterable[str],
    dataset: Dataset | None = None,
    more: Mapping[str, Record] | None = None,
) -> Corpus:
    """What a trained model reads of each question: from the run's own versions, or from `dataset`."""
    stages = {
        stage: one
        for stage, one in record.stages.items()
        if stage in (*stages_of(()), "features")
        or (stage in stages_of(reads) and one.declared.columns and not one.declared.training_only)
    }
    if dataset:
        if dataset.task != record.task:
            raise UserError(f"The run is a {record.task} run, and {dataset.name!r} is a {dataset.task} dataset.")
        own, stages = stages, dataset.require(dataset.with_coverage(list(stages)), f"evaluating {record.model}")
        if "features" in own:
            _check_features(own["features"].origin.settings, stages["features"].origin.settings, dataset.name)
        for stage in own.keys() - {*stages_of(()), "features"}:
            if stages[stage].origin.settings != own[stage].origin.settings:
                raise UserError(
                    f"The {stage} of {dataset.name!r} come from another encoder or other settings than the run's."
                )
    return store.corpus({**stages, **(more or {})}, (dataset or record).skip_missing, thorough=True)


def _predict(
    store: Store, run: Path, record: RunRecord, split: str, dataset: Dataset | None
) -> tuple[Questions, Predictions]:
    from unprior.train.examples import Examples
    from unprior.train.predictor import Predictor

    predictor = Predictor.load(run)
    corpus = open_for_prediction(store, record, predictor.reads, dataset)
    if not len(rows := corpus.rows(split)):
        raise UserError(f"The {split} split has no questions. Choose another with --split.")
    examples = Examples(corpus, rows, predictor.card.words, reads=predictor.reads)
    with progress("eval", len(examples)) as advance:
        return examples.questions, predictor.predict(examples, record.settings["batch_size"], advance)
