"""What follows a run's last epoch: its predictions on val and test, and its metrics."""

from pathlib import Path

import msgspec
import torch

from unprior.eval.floors import floors
from unprior.eval.predictions import Predictions
from unprior.eval.scoring import SCORERS
from unprior.eval.vqa import Metrics
from unprior.store.corpus import Corpus
from unprior.store.questions import Questions
from unprior.train.answerer import CorpusAnswerer
from unprior.train.checkpoint import Epoch, chosen
from unprior.train.evaluation import save_predictions, scored, write_split_results
from unprior.train.preparation import Training


def final_metrics(training: Training, corpus: Corpus, history: list[Epoch], folder: Path) -> Metrics:
    """Predict with the chosen epoch's weights, which the model now has; save that, and score it."""
    config, predictor, test = training.config, training.predictor, training.test.questions
    predictor.dtype = torch.float32  # as when it is loaded, so that the saved predictions are those that it gives then
    answerer = CorpusAnswerer(predictor, corpus, batch_size=config.loop.batch_size)
    val_metrics, _ = _evaluate(answerer, training.val.questions, folder, "val")
    test_metrics, swapped = _evaluate(answerer, test, folder, "test")
    kept = msgspec.structs.replace(chosen(history), val=val_metrics, test=test_metrics)
    history = [kept if epoch.epoch == kept.epoch else epoch for epoch in history]

    metrics: Metrics = {"epoch": kept.epoch, "val": kept.val, "test": kept.test, "last": history[-1].test}
    metrics |= {"best_on_test": None, "best_on_test_epoch": None}
    if not test.has_answers:
        return metrics
    # An extended run may have been watched for only some of its epochs.
    if config.loop.watch and all(epoch.test for epoch in history):
        luckiest = max(history, key=lambda epoch: (epoch.test or {})["accuracy"])
        metrics |= {"best_on_test": luckiest.test, "best_on_test_epoch": luckiest.epoch}
    scorer = SCORERS[config.task](test)
    metrics |= {name: scorer.metrics(answers) for name, answers in floors(training.prior, corpus, config.task).items()}
    return metrics | swapped


def _evaluate(
    answerer: CorpusAnswerer, questions: Questions, folder: Path, split: str
) -> tuple[Metrics | None, Metrics]:
    """Save a split's predictions. Returns their metrics, and what another image leaves of those."""
    if not len(questions):
        return None, {}
    card = answerer.predictor.card
    predictions: Predictions = answerer.predict(questions)
    swapped = answerer.with_another_image(questions) if questions.has_answers else None
    save_predictions(folder, split, predictions, swapped)
    if split == "test":
        write_split_results(folder, split, predictions, card.answers, questions)
    return scored(card, questions, predictions), {"swapped": scored(card, questions, swapped)}
