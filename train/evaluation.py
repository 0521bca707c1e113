"""Evaluating a run: from its saved predictions where it has them, which needs no torch."""

from pathlib import Path

from unprior.eval.official import write_results
from unprior.eval.predictions import Predictions
from unprior.eval.scoring import SCORERS
from unprior.eval.vqa import Metrics
from unprior.store.card import read_card
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset
from unprior.store.errors import UserError
from unprior.store.progress import progress
from unprior.store.questions import Questions
from unprior.store.runs import RunRecord, read_finished_run
from unprior.store.store import Store
from unprior.store.tables import rows_of

_ONLY_FOR_TRAINING = ("vectors", "skipthought", "paraphrases", "regions")


def write_split_results(run: Path, split: str, predictions: Predictions, vocabulary: list[str]) -> Path:
    path = run / f"results_{split}.json"
    write_results(path, predictions.question_id.tolist(), predictions.answers(vocabulary))
    return path


def evaluate(
    store: Store, run: Path, split: str = "test", dataset: Dataset | None = None
) -> tuple[Path, Metrics | None]:
    """Write the results file of a split, and score it if it has answers. By default, on the run's own versions."""
    record = read_finished_run(run)
    if dataset is None and (saved := Predictions.path(run, split)).exists():
        predictions = Predictions.load(saved)
        questions = Questions.read(store.open(record.stages["questions"]).path)
        questions = questions.take(rows_of(predictions.question_id, questions.question_id))
    else:
        questions, predictions = _predict(store, run, record, split, dataset)
    vocabulary = read_card(run).answers
    path = write_split_results(run, split, predictions, vocabulary)
    if not questions.has_answers:
        return path, None
    return path, SCORERS[record.task](questions).metrics(predictions.answers(vocabulary), predictions.value)


def _predict(
    store: Store, run: Path, record: RunRecord, split: str, dataset: Dataset | None
) -> tuple[Questions, Predictions]:
    from unprior.train.examples import Examples
    from unprior.train.predictor import Predictor

    stages = {stage: one for stage, one in record.stages.items() if stage not in _ONLY_FOR_TRAINING}
    if dataset:
        if dataset.task != record.task:
            raise UserError(f"{run} is a {record.task} run, and {dataset.name!r} is a {dataset.task} dataset.")
        stages = dataset.require(dataset.with_coverage(list(stages)), f"evaluating {record.model}")
        if "sentences" in stages and stages["sentences"].origin.settings != record.stages["sentences"].origin.settings:
            raise UserError(f"The sentence vectors of {dataset.name!r} come from another encoder than those of {run}.")
    corpus = Corpus({stage: store.open(one) for stage, one in stages.items()}, (dataset or record).skip_missing)
    if not len(rows := corpus.rows(split)):
        raise UserError(f"The {split} split has no questions. Choose another with --split.")
    predictor = Predictor.load(run)
    examples = Examples(corpus, rows, predictor.card.words)
    with progress("eval", len(examples)) as advance:
        return examples.questions, predictor.predict(examples, record.settings["batch_size"], advance)
