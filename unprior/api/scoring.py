"""`score`: anyone's predictions, against a file of answers or a dataset's split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unprior.augment.questions.table import merged_answers, read_truth
from unprior.eval.scoring import score_results
from unprior.eval.vqa import Metrics, VqaScorer
from unprior.readers.results import name_of, pair, read_predictions
from unprior.store.questions import Questions
from unprior.store.store import Store
from unprior.store.tables import rows_of
from unprior.userio.errors import UserError, examples, suggest
from unprior.userio.progress import say

_WORDS_OF_A_SENTENCE = 4


def _of_dataset(store: Store, name: str, split: str) -> tuple[Questions, str]:
    if name.partition("@")[0] not in (names := store.dataset_names()):
        raise UserError(f"{name} does not exist, as a file or as a dataset of {store.root}. {suggest(name, names)}")
    with store.in_use():
        dataset = store.dataset(name)
        corpus = store.corpus(
            dataset.require(dataset.with_coverage(["questions", "split"]), "score"), dataset.skip_missing
        )
    if not (questions := corpus.questions.take(corpus.rows(split))).has_answers:
        raise UserError(f"The {split} split of {name!r} has no questions with answers. Choose another with --split.")
    return questions, dataset.task


def _with_notices(metrics: Metrics, questions: Questions, answers: Sequence[str], normalise: bool) -> Metrics:
    """What the official figure does not show."""
    scorer = VqaScorer(questions, always_normalise=True)
    if lost := int((scorer.scores(answers) > VqaScorer(questions).scores(answers)).sum()):
        official, other = metrics, scorer.metrics(answers)
        say(
            f"{lost:,} of {len(answers):,} answers lost their score to case or punctuation alone: the official rule "
            f"takes an answer as it is where all annotators agree. It gives {official['accuracy']:.2f}, and "
            f"normalising throughout gives {other['accuracy']:.2f}"
            + (", as shown." if normalise else " (--normalise).")
        )
        both = {"accuracy_official": official["accuracy"], "accuracy_normalised": other["accuracy"]}
        metrics = (other if normalise else official) | both | {"lost_to_case": lost}
    if 2 * (long := sum(len(answer.split()) >= _WORDS_OF_A_SENTENCE for answer in answers)) > len(answers):
        say(
            f"Warning: {long:,} of {len(answers):,} predictions are sentences, and only a whole answer can match. "
            "Ask the model for a single word or phrase."
        )
    if empty := sum(not answer.strip() for answer in answers):
        say(f"Warning: {empty:,} of {len(answers):,} predictions are empty.")
    if merged := merged_answers(questions, answers):
        say(f"Warning: {merged} To keep them apart, add --exact.")
    return metrics


def score(
    results: str | Path,
    annotations: str | Path,
    *,
    split: str = "test",
    subset: bool = False,
    ignore_extra: bool = False,
    normalise: bool = False,
    exact: bool = False,
    columns: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    task: str | None = None,
    max_count: int = 15,
    store: str | Path | None = None,
) -> Metrics:
    """The arguments are those of `unprior score`. `annotations` is a file, or else the name of a dataset."""
    read, order, opened = read_predictions(Path(results), columns, encoding), None, Store(store)
    if Path(annotations).is_file() or (Path(annotations).is_dir() and str(annotations) not in opened.dataset_names()):
        own = {field: name for field, name in (columns or {}).items() if field != "prediction"}
        questions, task, order, names = read_truth(Path(annotations), task, max_count, own, encoding)
        if Path(annotations).samefile(results) and names & read.columns:
            raise UserError(f"{results} would be scored against itself. Name --columns prediction=NAME.")
    else:
        questions, usual = _of_dataset(opened, str(annotations), split)
        task = task or usual
    questions = questions.with_exact_answers() if exact else questions
    answers, strays = pair(read, questions, order)
    if strays and not (ignore_extra and answers):
        raise UserError(
            f"{len(strays):,} of the results have question ids with no annotation: "
            f"{examples(list(map(name_of, strays)))}" + "\nAdd --ignore-extra to pass over them." * bool(answers)
        )
    metrics = score_results(answers, questions, task, subset)
    if task == "vqa":
        ids = sorted(answers)
        asked = questions.take(rows_of(np.array(ids), questions.question_id))
        metrics = _with_notices(metrics, asked, [answers[one] for one in ids], normalise)
    say(f"Scored {len(answers):,} questions" + f", and passed over {len(strays):,} other results" * bool(strays) + ".")
    return metrics | ({"passed_over": len(strays)} if strays else {})
