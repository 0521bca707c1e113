"""A file of answers as a model: it replies to what it holds, and to nothing else."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unprior.readers.pairing import match
from unprior.readers.results import read_predictions
from unprior.store.questions import Questions
from unprior.userio.files import digest

Asked = tuple[int, str | None, str]
"""A question's id, the image shown, and the wording."""


class FileAnswerer:
    blind_is = "a grey photo"
    lacks = "it takes more than predictions; --probes writes the questions to ask"

    def __init__(self, name: str, replies: Mapping[Asked, str]) -> None:
        self.name, self._replies = name, replies
        self.identity = digest(sorted(map(repr, replies.items())))

    def answer(self, questions: Questions, images: Sequence[str | None], texts: Sequence[str]) -> list[str | None]:
        return [self._replies.get(asked) for asked in zip(questions.question_id.tolist(), images, texts, strict=True)]


def open_predictions(path: Path, questions: Questions, name: str | None = None) -> FileAnswerer:
    """Read ordinary predictions, which answer some of `questions`, each with its own image and wording."""
    answers = match(read_predictions(path), questions).answers
    rows = np.flatnonzero(np.isin(questions.question_id, list(answers)))
    asked = zip(questions.question_id[rows].tolist(), questions.image_id[rows], questions.question[rows], strict=True)
    return FileAnswerer(name or str(path), {key: answers[key[0]] for key in asked})
