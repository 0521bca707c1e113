"""Multiple choice for a model that scores a fixed list of answers: it takes the option that it scores highest."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from unprior.eval.answers import normalise


def _spelling(answer: str) -> str:
    """Spell "Two" as "2" and "a dog" as "dog". The option "A" would otherwise be dropped whole, as an article."""
    return normalise(answer) or answer.strip().casefold()


@lru_cache(maxsize=2)
def _rows_by_spelling(vocabulary: tuple[str, ...]) -> dict[str, int]:
    return {_spelling(answer): row for row, answer in reversed(list(enumerate(vocabulary))) if answer}


def option_probabilities(logits: Tensor, vocabulary: Sequence[str], options: Sequence[Sequence[str]]) -> Tensor:
    """Share each question's probability among its options: (batch, answers) to (batch, most options).

    An option that is not in the vocabulary gets 0. A row of zeros means that the model can give none of them.
    """
    known = _rows_by_spelling(tuple(vocabulary))
    most = max(map(len, options))
    listed = [[known.get(_spelling(text), -1) for text in texts] + [-1] * (most - len(texts)) for texts in options]
    rows = torch.tensor(listed, dtype=torch.long, device=logits.device)
    scores = logits.float().gather(1, rows.clamp(min=0)).masked_fill(rows < 0, -torch.inf)
    return scores.softmax(dim=1).nan_to_num(0)
