"""The two ways in which `tally` comes to a count. Each gives (batch, counts) log probabilities.

Neither has a weight for any one count. So a model that was trained on 1 and 3 can answer 2, and cannot learn that 2 is
rare.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

_SMALLEST_CHANCE = 1e-7
_NARROWEST_GUESS = 0.25


def counted(scores: Tensor, counts: int) -> Tensor:
    """Count the regions, if each counts by itself with its score as its chance. scores: (batch, regions).

    Only as many of the best regions take part as the largest count needs.
    """
    chances = pad(scores.new_ones(len(scores), 1), (0, counts - 1))
    for score in scores.topk(min(counts - 1, scores.shape[1]), dim=1).values.unbind(dim=1):
        chances = torch.lerp(chances, chances.roll(1, dims=1), score[:, None])
    return (chances + _SMALLEST_CHANCE).log()


def guessed(size: Tensor, spread: Tensor, counts: int) -> Tensor:
    """Guess at things that have no boxes: a log-normal hump over 1 + count, around `size`. Both are (batch, 1)."""
    logs = torch.arange(counts, device=size.device).log1p()
    width = _NARROWEST_GUESS + softplus(spread)
    return (-((logs - size.log1p()) / width).square() / 2 - logs).log_softmax(dim=1)
