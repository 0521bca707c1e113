"""A corpus's questions as batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from unprior.store.columns import Column
from unprior.store.corpus import Corpus
from unprior.train.batches import Batch, Images, Texts
from unprior.train.gathering import Arrays, ImageSource, Tensors, ahead, sent, staged
from unprior.train.targets import Targets
from unprior.train.vocabulary import encode

_ONE, _SEVERAL = "paraphrases.paraphrase", "paraphrases.paraphrases"


def column_arrays(columns: Mapping[str, Column], words: Sequence[str]) -> Arrays:
    """Each column's values and, if it is language, its tokens."""
    arrays = {name: column.values for name, column in columns.items()}
    for name, (kind, values) in columns.items():
        if kind.has_words:
            tokens = encode(values.ravel().tolist(), words).reshape(*values.shape, -1)
            arrays[f"{name}/tokens"] = tokens * (values != kind.padding)[..., None]
    return arrays


def batched(tensors: Tensors, names: Iterable[str]) -> dict[str, Any]:
    """Those columns, from the rows of `column_arrays` on the device."""

    def one(name: str) -> Any:
        if isinstance(values := tensors[name], torch.Tensor):
            return values.float() if values.is_floating_point() else values.long()
        tokens = tensors.get(f"{name}/tokens")
        return values.tolist() if tokens is None else Texts(tokens.long(), text=values.tolist())

    return {name: one(name) for name in names}


def _all_stages(corpus: Corpus) -> list[str]:
    return [stage for stage in corpus.artifacts if stage != "questions"]


class Examples:
    """Some of a corpus's questions, as a model's input."""

    def __init__(
        self,
        corpus: Corpus,
        rows: np.ndarray,
        words: Sequence[str],
        images: ImageSource | None = None,
        reads: Iterable[str] | None = None,
    ) -> None:
        """`reads` names the model's stages and columns; by default, all that the corpus has for these questions."""
        self.questions = corpus.questions.take(rows)
        self.features = corpus.features
        self.image_rows = corpus.image_rows[rows]
        self.images = images or ImageSource(corpus.features)
        self.columns = corpus.columns(_all_stages(corpus) if reads is None else reads, rows) if len(rows) else {}
        self._of_the_model = list(self.columns)
        self._arrays = {"tokens": encode(self.questions.question.tolist(), words), "ids": self.questions.question_id}
        self._arrays |= column_arrays(self.columns, words)

    def __len__(self) -> int:
        return len(self.questions)

    def reword(self, texts: Sequence[str], words: Sequence[str], columns: Mapping[str, Column]) -> None:
        """Ask other texts in the questions' place, with the columns that go with those."""
        self._arrays |= {"tokens": encode(texts, words)} | column_arrays(columns, words)

    def gather(self, rows: np.ndarray) -> Arrays:
        return {name: array[rows] for name, array in self._arrays.items()} | self.images.gather(self.image_rows[rows])

    def tensors(self, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensors]:
        """The rows of each of `batches` on the device, gathered while the one before is in use."""
        return (sent(one, device) for one in ahead(lambda rows: staged(self.gather(rows), device), batches))

    def _inputs(self, tensors: Tensors) -> tuple[Images, Texts]:
        columns = batched(tensors, self._of_the_model)
        return self.images.assemble(tensors), Texts(tensors["tokens"].long(), tensors["ids"], columns=columns)

    def inputs(self, rows: np.ndarray, device: torch.device) -> tuple[Images, Texts]:
        return self._inputs(sent(staged(self.gather(rows), device), device))

    def stream_inputs(self, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[tuple[Images, Texts]]:
        return map(self._inputs, self.tensors(batches, device))


class TrainingExamples(Examples):
    """The same with targets, and with the columns that the method reads too."""

    def __init__(
        self,
        corpus: Corpus,
        rows: np.ndarray,
        words: Sequence[str],
        targets: Targets,
        answers: int,
        images: ImageSource | None = None,
        reads: Iterable[str] | None = None,
        method_reads: Iterable[str] = (),
    ) -> None:
        super().__init__(corpus, rows, words, images, reads)
        self.targets, self.answers = targets, answers
        self.columns |= (more := corpus.columns(method_reads, rows))
        self._arrays |= {"image_ids": self.image_rows, "index": np.arange(len(rows))}
        self._arrays |= {"classes": targets.classes, "values": targets.values, "answer": targets.answer}
        self._arrays |= column_arrays(more, words)

    def draw_paraphrases(self, random: np.random.Generator) -> None:
        """Where questions have several, put one of them, at random, in the place of the first."""
        if (several := self._arrays.get(_SEVERAL)) is not None and _ONE in self._arrays:
            drawn = np.arange(len(self)), random.integers((several != "").sum(axis=1))
            self._arrays |= {_ONE + part: self._arrays[_SEVERAL + part][drawn] for part in ("", "/tokens")}

    def assemble(self, tensors: Tensors) -> Batch:
        # Answers outside the vocabulary, -1, land in a first column that is then cut off.
        classes, values = tensors["classes"] + 1, tensors["values"]
        empty = values.new_zeros(len(values), self.answers + 1)
        return Batch(
            *self._inputs(tensors),
            image_ids=tensors["image_ids"],
            targets=empty.scatter(1, classes, values)[:, 1:],
            answer=tensors["answer"],
            index=tensors["index"],
            votes=empty.scatter_add(1, classes, torch.ones_like(values))[:, 1:],
            columns=batched(tensors, self.columns),
        )

    def batch(self, rows: np.ndarray, device: torch.device) -> Batch:
        return self.assemble(sent(staged(self.gather(rows), device), device))

    def stream(self, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Batch]:
        return map(self.assemble, self.tensors(batches, device))
