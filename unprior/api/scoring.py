"""`score`: anyone's predictions, against a file of answers or a dataset's split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unprior.eval.counting import CountScorer
from unprior.eval.merging import merged_answers
from unprior.eval.metrics.base import Metrics, Scorer
from unprior.eval.metrics.choice import ChoiceScorer
from unprior.eval.metrics.direct import DirectScorer, are_direct_answers
from unprior.eval.scoring import scorer_for
from unprior.eval.vqa import VqaScorer
from unprior.readers.answered import answered
from unprior.readers.columns import column_named, name_among
from unprior.readers.counts import MAX_COUNT
from unprior.readers.questions import read_file
from unprior.readers.results import CHOICE_COLUMN, DIRECT_COLUMN, read_predictions
from unprior.readers.weights import read_weights
from unprior.store.questions import Questions
from unprior.store.stage_names import QUESTIONS, SPLIT
from unprior.store.store import Store
from unprior.userio.errors import UserError, suggest
from unprior.userio.progress import say

_USUAL_COLUMN, _MOST_USUAL_GROUPS = "category", 40


def _of_dataset(store: Store, name: str, split: str) -> tuple[Questions, str]:
    if not store.has_dataset(name):
        advice = suggest(name, store.dataset_names()) or "Give the file that holds the true answers."
        raise UserError(f"{name} does not exist, as a file or as a dataset of {store.root}. {advice}")
    with store.in_use():
        dataset = store.dataset(name)
        corpus = store.corpus(dataset.require(dataset.with_coverage([QUESTIONS, SPLIT]), "score"), dataset.skip_missing)
    questions = corpus.questions.take(corpus.rows(split))
    if not questions.has_answers:
        raise UserError(f"The {split} split of {name!r} has no questions with answers. Choose another with --split.")
    return questions, dataset.task


def _weigh(scorer: Scorer, replies: Sequence[str], weights: Path) -> Metrics:
    """Give the scorer a table's weights, and return the accuracy without them."""
    unweighted = scorer.mean(scorer.scores(replies))
    scorer.weights = scorer.weights * read_weights(weights, scorer.questions)
    if not scorer.weights.any():
        raise UserError(f"Every question that is scored has the weight 0 in {weights}.")
    return {"accuracy_unweighted": unweighted}


def _with_case(scorer: Scorer, replies: Sequence[str], normalise: bool) -> Metrics:
    """VQA's accuracy both ways, and a notice, if some answers lose their score to case or punctuation alone."""
    official, lenient = (VqaScorer(scorer.questions, always_normalise=choice) for choice in (False, True))
    official.weights = lenient.weights = scorer.weights
    strict_scores, lenient_scores = official.scores(replies), lenient.scores(replies)
    lost = int((lenient_scores > strict_scores).sum())
    if not lost:
        return {}
    as_official, as_normalised = official.mean(strict_scores), lenient.mean(lenient_scores)
    say(
        f"{lost:,} of {len(replies):,} answers lost their score to case or punctuation alone: the official rule takes "
        f"an answer as it is where all annotators agree. It gives {as_official:.2f}, and normalising throughout gives "
        f"{as_normalised:.2f}{', as shown.' if normalise else ' (--normalise).'}"
    )
    return {"accuracy_official": as_official, "accuracy_normalised": as_normalised, "lost_to_case": lost}


def _by_columns(
    scorer: Scorer, replies: Sequence[str], columns: Mapping[str, np.ndarray], names: Sequence[str] | None
) -> Metrics:
    """The score for each value of the named columns; by default of `category`, unless it has very many."""
    if names is None:
        usual = name_among(_USUAL_COLUMN, columns)
        names = [usual] if usual and 1 < len(set(columns[usual].tolist())) <= _MOST_USUAL_GROUPS else []
    groups = {name: column_named(name, columns) for name in names}
    if not groups:
        return {}
    scores = scorer.scores(replies)
    return {
        "by": {name: scorer.mean_by(values, scores) for name, values in groups.items()},
        "questions_by": {name: dict(Counter(values[scorer.counted].tolist())) for name, values in groups.items()},
    }


def _figures(scorer: Scorer, replies: Sequence[str], normalise: bool) -> Metrics:
    """The metric's figures. What they do not show is said."""
    if isinstance(scorer, CountScorer) and scorer.unmatched(replies).all():
        raise UserError(f"The result {replies[0]!r:.80} is not a count. To score answers as text, use --task vqa.")
    metrics = {"metric": scorer.name, "questions": int(scorer.counted.sum())} | scorer.metrics(replies)
    for notice in scorer.notices(replies):
        say(notice)
    if isinstance(scorer, VqaScorer):
        metrics |= _with_case(scorer, replies, normalise)
        if merged := merged_answers(scorer.questions, scorer.answers(replies)):
            say(f"Warning: {merged} To keep them apart, add --exact.")
    return metrics


def score(
    results: str | Path,
    annotations: str | Path,
    *,
    metric: str | None = None,
    by: str | Sequence[str] | None = None,
    weights: str | Path | None = None,
    split: str = "test",
    subset: bool = False,
    ignore_extra: bool = False,
    normalise: bool = False,
    exact: bool = False,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    task: str | None = None,
    max_count: int = MAX_COUNT,
    store: str | Path | None = None,
) -> Metrics:
    """Score a file of predictions, as `unprior score` does. `annotations` is a file, or else the name of a dataset."""
    columns, opened, file = dict(columns or {}), Store(store), None
    predictions = read_predictions(Path(results), columns, encoding)
    if Path(annotations).is_file() or (Path(annotations).is_dir() and not opened.has_dataset(str(annotations))):
        of_truth = {field: name for field, name in columns.items() if field != "prediction"}
        file = read_file(annotations, of_truth, encoding, task=task, metric=metric, max_count=max_count)
        questions, task = file.questions, file.task
    else:
        questions, usual = _of_dataset(opened, str(annotations), split)
        task = task or usual
        if CountScorer.name in (task, metric) and usual != CountScorer.name:
            raise UserError(f"{annotations} is no counting dataset. Give the file of its questions instead.")
    questions = questions.with_exact_answers() if exact else questions

    def direct_answers() -> list[str]:
        direct = read_predictions(Path(results), columns | {"prediction": DIRECT_COLUMN}, encoding)
        return answered(direct, questions, file, subset=subset, ignore_extra=ignore_extra).replies

    paired = answered(predictions, questions, file, subset=subset, ignore_extra=ignore_extra)
    asked, replies, read = questions.take(paired.rows), paired.replies, predictions.columns
    has_both_tasks = read == {CHOICE_COLUMN} and predictions.has_column(DIRECT_COLUMN) and "prediction" not in columns
    if has_both_tasks and metric == DirectScorer.name:
        replies, read = direct_answers(), {DIRECT_COLUMN}
    elif not metric and read != {CHOICE_COLUMN} and (read == {DIRECT_COLUMN} or are_direct_answers(asked, replies)):
        metric = DirectScorer.name if asked.has_options else None
    scorer = scorer_for(asked, task, metric, normalise)
    named = " and ".join(map(repr, sorted(read)))
    say(f"Reading the predictions from the column {named}, paired by {paired.paired_by}.")
    unweighted = _weigh(scorer, replies, Path(weights)) if weights else {}
    metrics = _figures(scorer, replies, normalise) | unweighted
    if has_both_tasks and isinstance(scorer, ChoiceScorer):
        direct = _figures(DirectScorer(asked), direct_answers(), normalise)
        metrics |= {CHOICE_COLUMN: metrics["accuracy"], DIRECT_COLUMN: direct["accuracy"]}
    known = {"question_type": asked.question_type, "answer_type": asked.answer_type, **paired.columns()}
    known |= {name: values[paired.rows] for name, values in file.columns.items()} if file else {}
    metrics |= _by_columns(scorer, replies, known, [by] if isinstance(by, str) else by)
    counts = {"passed_over": paired.passed_over, "left_out": file.left_out if file else 0}
    others = f", and passed over {paired.passed_over:,} other results" if paired.passed_over else ""
    say(f"Scored {metrics['questions']:,} questions{others}. The metric is {scorer.name}: {scorer.title}.")
    return metrics | {"prediction_column": min(read)} | {name: count for name, count in counts.items() if count}
