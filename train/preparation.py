"""From a corpus and settings to a fresh model and the examples of each split."""

from dataclasses import dataclass

import msgspec
import numpy as np
import torch

from unprior.eval.prior import Prior
from unprior.store.card import Card, Sizes
from unprior.store.corpus import Corpus
from unprior.train.catalogue import component
from unprior.train.config import Config
from unprior.train.devices import choose_device
from unprior.train.examples import Examples, TrainingExamples
from unprior.train.gathering import ImageSource
from unprior.train.methods.base import Method
from unprior.train.models.base import Pretrained, Start
from unprior.train.predictor import Predictor
from unprior.train.processes import Processes
from unprior.train.vocabulary import choose_words
from unprior.userio.errors import UserError
from unprior.userio.files import FORMAT
from unprior.userio.progress import say

LOW_COVERAGE = 80


@dataclass(frozen=True)
class Training:
    config: Config
    predictor: Predictor
    method: Method
    prior: Prior
    train: TrainingExamples
    val: Examples
    test: Examples
    processes: Processes


def prepare(corpus: Corpus, config: Config, processes: Processes | None = None) -> Training:
    processes = processes or Processes()
    device = processes.device(config.loop.device)
    config = config.on(choose_device(device).type, processes.size)
    settings = config.loop
    rows = corpus.rows("train", "val") if settings.use_val else corpus.rows("train")
    if len(rows) < (fewest := 2 * processes.size):
        raise UserError(f"Training needs at least {fewest} questions, and the train split has {len(rows)}.")
    if settings.batch_size < fewest:
        raise UserError(f"The {processes.size} processes share a batch, so batch_size must be at least {fewest}.")
    whole = corpus.questions.take(rows)
    answers = config.answers.vocabulary(whole)

    words, vectors, word_width = choose_words(corpus, rows, config.reads(), answers)
    reads = config.model_settings.reads(settings.epochs)
    columns = corpus.columns(reads, rows[:1])
    widths = {name: column.values.shape[1] for name, column in columns.items() if column.kind.is_list}
    region_width = corpus.features.width if corpus.features else 0
    sentences = corpus.artifacts.get("sentences") or corpus.artifacts.get("skipthought")
    sizes = Sizes(
        len(words), word_width, region_width, len(answers), sentences.statistics["width"] if sentences else 0, widths
    )
    card = Card(
        FORMAT, config.task, config.model, config.model_settings.as_table(), sizes, words, answers, settings.seed
    )
    predictor = Predictor(card, device, settings.number_format)
    predictor.check(corpus.features)
    built = predictor.frozen()
    with torch.no_grad():
        for module in predictor.model.modules():
            if isinstance(module, Pretrained):
                module.start_from(Start(corpus, rows, words, vectors, settings.seed, answers))
    # What `start_from` took from the data is saved even if it is frozen: predicting needs only the run's folder.
    predictor.card = msgspec.structs.replace(card, frozen=dict(sorted(built.items() & predictor.frozen().items())))

    if settings.fraction < 1:
        drawn = np.random.default_rng(settings.seed).permutation(rows)
        rows = np.sort(drawn[: max(fewest, round(settings.fraction * len(rows)))])
    targets = config.answers.encode(corpus.questions.take(rows), answers)
    images = ImageSource(corpus.features, fixed_shape=bool(settings.compiles or settings.replay))
    if settings.is_resident and corpus.features:
        say("The features stay on the device." if images.keep_on(predictor.device) else "The features stream.")
    examples = TrainingExamples(
        corpus, rows, words, targets, len(answers), images, reads, config.method_settings.reads(settings.epochs)
    )
    method = component(config.task, "method", config.method).load()(config.method_settings, predictor.model)
    output = predictor.output(*examples.inputs(np.arange(2), predictor.device))
    if method.head_kind:
        sizes = msgspec.structs.replace(
            sizes, question_width=0 if output.question is None else output.question.shape[1]
        )
        method.head = predictor.add_head((config.method, config.method_settings.as_table()), sizes)
    with predictor.autocast():
        method.setup(examples, output)
    training = Training(
        config,
        predictor,
        method.to(predictor.device),
        Prior(whole),
        train=examples,
        val=Examples(corpus, rows[:0] if settings.use_val else corpus.rows("val"), words, images, reads),
        test=Examples(corpus, corpus.rows("test"), words, images, reads),
        processes=processes,
    )
    _describe(training)
    return training


def _describe(training: Training) -> None:
    config, predictor, card = training.config, training.predictor, training.predictor.card
    parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    say(
        f"{config.model}, {config.method}, seed {config.loop.seed}: {parameters:,} parameters on {predictor.device}"
        f"{'' if predictor.dtype == torch.float32 else str(predictor.dtype).replace('torch.', ', in ')}; "
        f"{len(training.train):,} questions, {len(card.words):,} words, {len(card.answers):,} answers"
        + (f"; encoder = {card.settings['encoder']}" if "encoder" in card.settings else ""),
        is_detail=True,
    )
    loop = config.loop
    if (first := config.method_settings.negatives_from()) > loop.epochs:
        say(
            f"Warning: {config.method} never sees a negative: those begin in epoch {first}, of {loop.epochs}. "
            "Lower positive_epochs."
        )
    if loop.warmup_epochs and loop.schedule == "steps" and loop.warmup[0] == loop.warmup[1]:
        say('Warning: warmup_epochs does nothing by itself. Set warmup too, such as [0.1, 1], or schedule = "cosine".')
    if len(training.val) and config.answers.may_miss:
        covered = 100 * (config.answers.encode(training.val.questions, card.answers).answer >= 0).mean()
        say(f"The answer vocabulary can answer {covered:.1f}% of val.", is_detail=True)
        if covered < LOW_COVERAGE:
            say(f"Warning: that is under {LOW_COVERAGE}%. The rest count as wrong, whatever the model learns.")
