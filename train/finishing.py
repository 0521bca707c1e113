"""What follows a run's last epoch: its predictions on val and test, and its metrics."""

from pathlib import Path

import msgspec
import numpy as np

from unprior.eval.comparison import by_answer_type
from unprior.eval.floors import floors
from unprior.eval.predictions import Predictions
from unprior.eval.scoring import scorer_for
from unprior.eval.vqa import Metrics
from unprior.store.card import Card
from unprior.store.corpus import Corpus
from unprior.store.questions import Questions
from unprior.train.answerer import CorpusAnswerer
from unprior.train.checkpoint import Epoch, chosen
from unprior.train.evaluation import save_predictions, scored, warn_of_unknown_options, write_split_results
from unprior.train.precision import name_of
from unprior.train.preparation import Training


def final_metrics(training: Training, corpus: Corpus, history: list[Epoch], folder: Path) -> Metrics:
    """Predict with the chosen epoch's weights, which the model now has; save that, and score it."""
    config, predictor, test = training.config, training.predictor, training.test.questions
    answerer = CorpusAnswerer(predictor, corpus, batch_size=config.loop.batch_size)
    val_metrics, _ = _evaluate(answerer, training.val.questions, folder, "val")
    test_metrics, swapped = _evaluate(answerer, test, folder, "test")
    kept = msgspec.structs.replace(chosen(history), val=val_metrics, test=test_metrics)
    history = [kept if epoch.epoch == kept.epoch else epoch for epoch in history]

    metrics: Metrics = {"epoch": kept.epoch, "val": kept.val, "test": kept.test, "last": history[-1].test}
    metrics |= {"best_on_test": None, "best_on_test_epoch": None, "precision": name_of(predictor.dtype)}
    if not test.has_answers:
        return metrics
    # An extended run may have been watched for only some of its epochs.
    if config.loop.watch and all(epoch.test for epoch in history):
        luckiest = max(history, key=lambda epoch: (epoch.test or {})["accuracy"])
        metrics |= {"best_on_test": luckiest.test, "best_on_test_epoch": luckiest.epoch}
    scorer = scorer_for(test, config.task)
    metrics |= {name: scorer.metrics(answers) for name, answers in floors(training.prior, corpus, config.task).items()}
    return metrics | swapped


def _evaluate(
    answerer: CorpusAnswerer, questions: Questions, folder: Path, split: str
) -> tuple[Metrics | None, Metrics]:
    """Save a split's predictions. Returns their metrics, and what another image leaves of those."""
    if not len(questions):
        return None, {}
    card = answerer.predictor.card
    predictions = answerer.predict(questions)
    swapped = answerer.with_another_image(questions) if questions.has_answers else None
    save_predictions(folder, split, predictions, swapped)
    if split == "test":
        write_split_results(folder, split, predictions, card.answers, questions)
        warn_of_unknown_options(predictions, split)
    with_another_image = {"swapped": scored(card, questions, swapped)}
    if swapped and card.sizes.region_width:
        with_another_image["needs_image"] = _needs_image(card, questions, predictions, swapped)
    return scored(card, questions, predictions), with_another_image


def _needs_image(card: Card, questions: Questions, predictions: Predictions, swapped: Predictions) -> Metrics:
    """Estimate the accuracy less that with another image, over all questions and for each answer type."""
    scorer = scorer_for(questions, card.task)
    counted = np.flatnonzero(scorer.counted)
    right, wrong = (scorer.scores(given.answers(card.answers))[None, counted] for given in (predictions, swapped))
    estimates = by_answer_type(right, wrong, questions.take(counted))
    return {kind: estimate.as_json() for kind, estimate in estimates.items()}
