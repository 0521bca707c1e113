"""A run's answers to the probes. It needs only the trainer, and no photos."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from unprior.answering.runs import Run
from unprior.store.artifacts import Record
from unprior.store.datasets import Dataset
from unprior.store.questions import Questions
from unprior.store.store import Store
from unprior.store.tables import rows_of
from unprior.train.batches import Images
from unprior.train.evaluation import open_for_prediction, warn_of_overlap
from unprior.train.examples import Examples
from unprior.train.gathering import Arrays, ImageSource, Tensors
from unprior.train.predictor import WEIGHTS_FILE
from unprior.userio.errors import UserError
from unprior.userio.files import checksum, digest
from unprior.userio.progress import progress


class _Blank(ImageSource):
    """Zeroed regions. Every question gets the first image's boxes, since its own would tell something."""

    def gather(self, rows: np.ndarray) -> Arrays:
        return super().gather(np.zeros_like(rows))

    def assemble(self, tensors: Tensors) -> Images:
        images = super().assemble(tensors)
        return replace(images, regions=images.regions * 0)


class RunAnswerer:
    blind_is = "zeroed regions"
    lacks = ""

    def __init__(
        self,
        store: Store,
        folder: Path,
        dataset: Dataset | None,
        model: Any,
        name: str | None = None,
        device: str = "auto",
    ) -> None:
        self._store, self._dataset, self._run = store, dataset, Run(folder, store, model, device)
        self.record = self._run.record
        self.name = name or str(folder)
        self.identity = digest([self._run.predictor.card, checksum(folder / WEIGHTS_FILE)])
        self.corpus = open_for_prediction(store, self.record, self._run.predictor.reads, dataset, self._paraphrases())

    def _paraphrases(self) -> dict[str, Record]:
        """The dataset's, so that its runs get the same, whether or not they trained on them; else the run's own."""
        own = (self._dataset or self.record).stages
        named = self._dataset or self._store.find_dataset(self.record.dataset)
        for stages in (named.stages if named else {}, own):
            found = stages.get("paraphrases")
            if (
                found
                and self._store.has(found)
                and all(found.origin.inputs[one] == own[one].version for one in ("questions", "split"))
            ):
                return {"paraphrases": found}
        return {}

    def answer(self, questions: Questions, images: Sequence[str | None], texts: Sequence[str]) -> list[str | None]:
        predictor, corpus = self._run.predictor, self.corpus
        if self._dataset:
            warn_of_overlap(self._store, self.record, questions)
        rows = rows_of(questions.question_id, corpus.questions.question_id)
        image_rows = dict(zip(corpus.questions.image_id.tolist(), corpus.image_rows.tolist(), strict=True))
        reads = [name for name in predictor.reads if name.partition(".")[0] != "paraphrases"]
        is_blind = np.array([image is None for image in images])
        is_new = np.array(texts, dtype=object) != corpus.questions.question[rows]
        replies: list[str | None] = [None] * len(rows)
        with progress("audit", len(rows)) as advance:
            for blind, new in product((False, True), repeat=2):
                if not len(part := np.flatnonzero((is_blind == blind) & (is_new == new))):
                    continue
                source = _Blank(corpus.features) if blind else None
                examples = Examples(corpus, rows[part], predictor.card.words, source, reads)
                if not blind:
                    examples.image_rows = np.array([image_rows[images[row]] for row in part])
                if new:
                    worded = [texts[row] for row in part]
                    try:
                        examples.reword(worded, predictor.card.words, self._run.columns(worded))
                    except (ModuleNotFoundError, UserError) as error:
                        cause = str(error) if isinstance(error, UserError) else "Its text encoder needs `make setup`."
                        self.lacks = f"the model cannot be asked a new text here. {cause}".rstrip(".")
                        continue
                predictions = predictor.predict(examples, self.record.settings["batch_size"], advance)
                for row, answer in zip(part, predictions.answers(predictor.card.answers), strict=True):
                    replies[row] = answer
        return replies

    def __call__(self, probes: Any) -> tuple[Any, dict[str, str]]:
        rows, shown, texts = (np.concatenate(column) for column in zip(*probes.values(), strict=True))
        images = [self.corpus.questions.image_id[row] if row >= 0 else None for row in shown]
        replies = iter(self.answer(self.corpus.questions.take(rows), images, texts.tolist()))
        answers = {kind: [next(replies) for _ in asked.rows] for kind, asked in probes.items()}
        reasons = {"consistency": self.lacks} if self.lacks else {}
        return {kind: given for kind, given in answers.items() if None not in given}, reasons
