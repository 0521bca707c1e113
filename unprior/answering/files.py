"""A file of answers as a model: it replies to what it holds, and to nothing else."""

from collections.abc import Hashable, Sequence

from unprior.store.questions import Questions


def _keys(questions: Questions, images: Sequence[str | None], texts: Sequence[str]) -> list[Hashable]:
    options = [tuple(questions.options_of(row)) for row in range(len(questions))]
    return list(zip(questions.question_id.tolist(), images, texts, options, strict=True))


class FileAnswerer:
    blind_is = "a grey photo"
    lacks = "it takes more than predictions; --probes writes the questions to ask"

    def __init__(
        self,
        name: str,
        questions: Questions,
        images: Sequence[str | None],
        texts: Sequence[str],
        replies: Sequence[str | None],
    ) -> None:
        """The file has `replies` to those questions, images and texts."""
        self.name = name
        self._replies = dict(zip(_keys(questions, images, texts), replies, strict=True))

    def answer(self, questions: Questions, images: Sequence[str | None], texts: Sequence[str]) -> list[str | None]:
        return [self._replies.get(key) for key in _keys(questions, images, texts)]
