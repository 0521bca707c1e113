"""Asking a trained model about a photo, or about an image of its dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, overload

import numpy as np

from unprior.answering.new_input import NewInput
from unprior.eval.text import words
from unprior.store import stage_names
from unprior.store.columns import Column
from unprior.store.features import Features, Regions
from unprior.store.images import find_image, is_photo
from unprior.store.runs import read_finished_run
from unprior.store.store import Store
from unprior.train.models.base import Output
from unprior.train.plugins import import_plugin
from unprior.train.predictor import TOP_ANSWERS, WEIGHTS_FILE, Predictor
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples
from unprior.userio.files import checksum, digest

if TYPE_CHECKING:
    import PIL.Image

Picture: TypeAlias = "str | int | Path | PIL.Image.Image | Regions"
BATCH = 64
_NO_REGIONS = Regions("", (0, 0), np.empty((0, 4)), np.empty((0, 0)))


@dataclass(frozen=True)
class Answer:
    answer: str
    top: list[tuple[str, float]]
    """The five best answers, or all the options, with their probabilities; empty for a regressor."""
    count: float | None
    """A regressor's raw output."""
    boxes: list[list[float]]
    """Each region's x1, y1, x2, y2, from 0 to 1."""
    scores: list[float]
    """How much each region was used; empty for a model that does not say."""
    size: tuple[int, int]
    unknown_words: list[str]
    counted: bool = False
    """Whether `scores` say how much each region adds to a count. If not, they are attention."""
    labels: list[str] = field(default_factory=list)
    """Each region's class, where the regions have one."""
    choice: str | None = None
    """The label of the chosen option, such as "B"; `answer` is then its text."""


class Run:
    """A trained run. `load_run` opens one."""

    def __init__(self, folder: Path, store: Store, model: str | None, device: str, recipe: Path | None = None) -> None:
        import_plugin(model)
        self.folder, self.store = folder, store
        self.record = read_finished_run(folder)
        self.predictor = Predictor.load(folder, device)
        self.new_input = NewInput(self.record, self.predictor, store, device, recipe)

    @cached_property
    def identity(self) -> str:
        return digest([checksum(self.folder / WEIGHTS_FILE), self.record.model])

    @property
    def reads_images(self) -> bool:
        return self.predictor.card.sizes.region_width > 0

    @cached_property
    def features(self) -> Features:
        """The images of the run's dataset."""
        return Features(self.store.open(self.record.stages[stage_names.FEATURES]))

    def _regions(self, image: Picture) -> Regions:
        if isinstance(image, Regions):
            return image
        if not self.reads_images:
            return _NO_REGIONS
        if not isinstance(image, str | int | np.integer | Path):
            if not hasattr(image, "getexif"):
                kind = type(image).__name__
                raise UserError(f"The image is a {kind}. Give a photo's path, a PIL image or an image id.")
            return self.new_input.regions([image])[0]
        name = str(image)
        if Path(name).is_file():
            return self.new_input.regions([Member(Path(name))])[0]
        row = find_image(name, self.features.ids, self.features.bare)
        if row < 0:
            problem = "is no file, and no image" if is_photo(name) else "is no image"
            ids = examples(list(filter(None, self.features.ids)), 3)
            raise UserError(f"{name} {problem} of the run's dataset. Its ids look like: {ids}")
        return self.features.image(row)

    @overload
    def predict(self, image: Picture, question: str, options: Sequence[str] | None = None) -> Answer: ...

    @overload
    def predict(
        self,
        image: "Picture | Sequence[Picture]",
        question: list[str] | tuple[str, ...],
        options: Sequence[Sequence[str]] | None = None,
    ) -> list[Answer]: ...

    def predict(self, image, question, options=None):  # type: ignore[no-untyped-def]
        """Answer a question, or choose among its `options`.

        `image` is a photo's path, a PIL image, or the id of an image of the run's dataset. A list of questions gives a
        list of answers. It takes as many images, or one for all, and a list of options for each question.
        """
        if not isinstance(question, list | tuple):
            return self.predict([image], [question], options and [options])[0]
        is_several = isinstance(image, list | tuple) and not isinstance(image, Regions)
        images = list(image) if is_several else [image] * len(question)
        options = options or [()] * len(question)
        _check(images, question, options)
        answers = []
        for start in range(0, len(images), BATCH):
            part = slice(start, start + BATCH)
            distinct = {id(picture): picture for picture in images[part]}
            with self.store.in_use():
                regions = {key: self._regions(picture) for key, picture in distinct.items()}
                answers += self.answers(
                    [regions[id(picture)] for picture in images[part]], question[part], options[part]
                )
        return answers

    def answers(
        self,
        images: Sequence[Regions | None],
        texts: Sequence[str],
        options: Sequence[Sequence[str]],
        columns: Mapping[str, Column] | None = None,
    ) -> list[Answer]:
        """Answer one batch. None stands for a blank image. `columns` are made for the texts unless they are given."""
        self.new_input.check_images()
        self.new_input.learn_words(texts)
        columns = self.new_input.columns(texts) if columns is None else columns
        output = self.predictor.output(*self.predictor.collate(images, texts, columns))
        card = self.predictor.card
        reads_words = stage_names.VECTORS in self.record.stages or not columns
        known_words = set(card.words)
        answers = []
        for row, (top, choice) in enumerate(self._ranked(output, options)):
            image = images[row] or _NO_REGIONS
            scores = [] if output.region_scores is None else output.region_scores[row, : len(image.boxes)].tolist()
            is_counted = self.record.task == "count" if output.counted is None else bool(output.counted[row])
            unknown_words = [word for word in words(texts[row])[: card.max_tokens] if word not in known_words]
            answers.append(
                Answer(
                    answer=top[0][0],
                    top=top if output.value is None else [],
                    count=None if output.value is None else output.value[row].item(),
                    boxes=image.shares.tolist() if all(image.size) else [],
                    scores=scores,
                    size=image.size,
                    unknown_words=unknown_words if reads_words else [],
                    counted=is_counted and output.region_scores is not None,
                    labels=list(image.labels or ()),
                    choice=choice,
                )
            )
        return answers

    def _ranked(
        self, output: Output, options: Sequence[Sequence[str]]
    ) -> list[tuple[list[tuple[str, float]], str | None]]:
        """Give each question its best answers or its options, the likeliest first, and the label of the choice."""
        vocabulary = self.predictor.card.answers
        shares, best = output.logits.float().softmax(dim=1).topk(min(TOP_ANSWERS, len(vocabulary)))
        return [
            ([(vocabulary[number], share) for number, share in zip(numbers, row, strict=True)], None)
            for numbers, row in zip(best.tolist(), shares.tolist(), strict=True)
        ]


def _check(images: Sequence[object], questions: Sequence[object], options: Sequence[object]) -> None:
    if len(images) != len(questions):
        raise UserError(f"There are {len(images):,} images for {len(questions):,} questions.")
    for question in questions:
        if not isinstance(question, str):
            raise UserError(f"The question is a {type(question).__name__}, not text.")
    if len(options) != len(questions) or any(isinstance(listed, str) for listed in options):
        raise UserError("Give a list of options for each question.")


def load_run(
    folder: str | Path,
    store: str | Path | None = None,
    model: str | None = None,
    device: str = "auto",
    recipe: str | Path | None = None,
) -> Run:
    """Open a trained run.

    A run imports no code by itself. If its model is a `module:Name`, name that again as `model`; if it reads a stage of
    your own, name the `recipe` that defines it.
    """
    return Run(Path(folder), Store(store), model, device, Path(recipe) if recipe else None)
