"""What held-out questions share with those of training, and which questions changed sides."""

from typing import NamedTuple

from unprior.store.corpus import Corpus
from unprior.store.questions import Questions
from unprior.store.tables import rows_of


class Overlap(NamedTuple):
    images: int
    questions: int
    """Held-out questions that training has with the same image and the same text."""
    texts: int
    """Those that it has with the same text."""


def overlap(train: Questions, held_out: Questions) -> Overlap:
    """Images go by their ids. Texts are the same whatever their case, spacing and last mark."""
    known, asked = (
        [
            (image, " ".join(text.casefold().rstrip("?. ").split()))
            for image, text in zip(one.image_id, one.question, strict=True)
        ]
        for one in (train, held_out)
    )
    pairs, texts = set(known), {text for _, text in known}
    images = set(train.image_id.tolist()) & set(held_out.image_id.tolist())
    return Overlap(len(images), sum(pair in pairs for pair in asked), sum(text in texts for _, text in asked))


def moves(before: Corpus, after: Corpus) -> list[str]:
    """For each question that both have, on other sides, such as "from test to train"."""
    rows = rows_of(after.questions.question_id, before.questions.question_id)
    pairs = zip(before.split[rows[rows >= 0]].tolist(), after.split[rows >= 0].tolist(), strict=True)
    return [f"from {old} to {new}" for old, new in pairs if old and new and old != new]
