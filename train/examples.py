"""A corpus's questions as batches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from unprior.store.corpus import Corpus
from unprior.train.batches import Batch, Images, Texts
from unprior.train.gathering import Arrays, ImageSource, Tensors, ahead, sent, staged
from unprior.train.targets import Targets
from unprior.train.vocabulary import encode


class Examples:
    """Some of a corpus's questions, as a model's input."""

    def __init__(
        self, corpus: Corpus, rows: np.ndarray, words: Sequence[str], images: ImageSource | None = None
    ) -> None:
        self.questions = corpus.questions.take(rows)
        self.features = corpus.features
        self.image_rows = corpus.image_rows[rows]
        self.images = images or ImageSource(corpus.features)
        self._columns = {"tokens": encode(self.questions.question.tolist(), words), "ids": self.questions.question_id}
        if "sentences" in corpus.artifacts:
            self._columns["vectors"] = corpus.column("sentences", "vector", rows)

    def __len__(self) -> int:
        return len(self.questions)

    def gather(self, rows: np.ndarray) -> Arrays:
        return {name: column[rows] for name, column in self._columns.items()} | self.images.gather(
            self.image_rows[rows]
        )

    def _streamed(self, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensors]:
        return (sent(one, device) for one in ahead(lambda rows: staged(self.gather(rows), device), batches))

    def _inputs(self, tensors: Tensors) -> tuple[Images, Texts]:
        vectors = tensors["vectors"].float() if "vectors" in tensors else None
        return self.images.assemble(tensors), Texts(tensors["tokens"].long(), tensors["ids"], vectors)

    def inputs(self, rows: np.ndarray, device: torch.device) -> tuple[Images, Texts]:
        return self._inputs(sent(staged(self.gather(rows), device), device))

    def stream_inputs(self, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[tuple[Images, Texts]]:
        """`inputs` of each of `batches`, gathered while the one before is in use."""
        return map(self._inputs, self._streamed(batches, device))


class TrainingExamples(Examples):
    """The same with targets, and with positives where the corpus has them."""

    def __init__(
        self,
        corpus: Corpus,
        rows: np.ndarray,
        words: Sequence[str],
        targets: Targets,
        answers: int,
        images: ImageSource | None = None,
    ) -> None:
        super().__init__(corpus, rows, words, images)
        self.targets, self.answers = targets, answers
        self._columns |= {"image_ids": self.image_rows, "index": np.arange(len(rows)), **vars(targets)}
        if "paraphrases" in corpus.artifacts:
            self._columns["paraphrases"] = encode(corpus.column("paraphrases", "paraphrase", rows).tolist(), words)
        if "regions" in corpus.artifacts:
            self._columns["ranking"] = corpus.column("regions", "regions", rows)

    def _batch(self, tensors: Tensors) -> Batch:
        # Answers outside the vocabulary, -1, land in a first column that is then cut off.
        targets = tensors["values"].new_zeros(len(tensors["values"]), self.answers + 1)
        targets.scatter_(1, tensors["classes"] + 1, tensors["values"])
        return Batch(
            *self._inputs(tensors),
            image_ids=tensors["image_ids"],
            targets=targets[:, 1:],
            answer=tensors["answer"],
            paraphrases=Texts(tensors["paraphrases"].long()) if "paraphrases" in tensors else None,
            ranking=tensors["ranking"].long() if "ranking" in tensors else None,
            index=tensors["index"],
        )

    def batch(self, rows: np.ndarray, device: torch.device) -> Batch:
        return self._batch(sent(staged(self.gather(rows), device), device))

    def stream(self, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Batch]:
        return map(self._batch, self._streamed(batches, device))
