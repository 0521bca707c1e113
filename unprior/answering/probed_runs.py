"""A run's answers to the probes. It needs only the trainer, and no photos."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unprior.answering.runs import Run
from unprior.eval.audit.model import Answers
from unprior.eval.audit.probes import Asked, Probes
from unprior.store.artifacts import Record
from unprior.store.datasets import Dataset
from unprior.store.store import Store
from unprior.train.batches import Images
from unprior.train.evaluation import open_for_prediction, warn_of_overlap
from unprior.train.examples import Examples
from unprior.train.gathering import Arrays, ImageSource, Tensors
from unprior.userio.errors import UserError
from unprior.userio.progress import progress


class _Blank(ImageSource):
    """Zeroed regions. Every question gets the first image's boxes, since its own would tell something."""

    def gather(self, rows: np.ndarray) -> Arrays:
        return super().gather(np.zeros_like(rows))

    def assemble(self, tensors: Tensors) -> Images:
        images = super().assemble(tensors)
        return replace(images, regions=images.regions * 0)


class RunAnswerer:
    def __init__(self, store: Store, folder: Path, dataset: Dataset | None, model: Any) -> None:
        self._store, self._dataset, self._run = store, dataset, Run(folder, store, model, "auto")
        self.record = self._run.record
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

    def _examples(self, kind: str, asked: Asked) -> Examples:
        predictor, images = self._run.predictor, _Blank(self.corpus.features) if kind == "blind" else None
        reads = [name for name in predictor.reads if name.partition(".")[0] != "paraphrases"]
        examples = Examples(self.corpus, asked.rows, predictor.card.words, images, reads)
        if kind == "swapped":
            examples.image_rows = self.corpus.image_rows[asked.shown]
        if kind == "reworded":
            examples.reword(asked.texts, predictor.card.words, self._run.columns(asked.texts))
        return examples

    def __call__(self, probes: Probes) -> tuple[Answers, dict[str, str]]:
        """Also returns why consistency cannot be measured, if it cannot."""
        predictor, answers, reasons = self._run.predictor, {}, {}
        if self._dataset:
            warn_of_overlap(self._store, self.record, self.corpus.questions.take(probes["original"].rows))
        with progress("audit", sum(len(asked.rows) for asked in probes.values())) as advance:
            for kind, asked in probes.items():
                try:
                    examples = self._examples(kind, asked)
                except (ModuleNotFoundError, UserError) as error:
                    if kind != "reworded":
                        raise
                    cause = str(error) if isinstance(error, UserError) else "Its text encoder needs `make setup`."
                    reasons["consistency"] = f"the model cannot be asked a new text here. {cause}".rstrip(".")
                    continue
                found = predictor.predict(examples, self.record.settings["batch_size"], advance)
                answers[kind] = found.answers(predictor.card.answers)
        return answers, reasons
