"""What speaks for and against counting each box of an open-vocabulary detector. Nothing here is learnt.

No measure depends on which noun is asked for, so what a model learns from them holds for nouns that it never saw.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unprior.train.models.boxes import area, intersection, intersection_over_union

_LOWEST_LOGIT = -12.0
_SMALLEST_AREA = 1e-4


class Candidates(NamedTuple):
    """The boxes that best fit the thing asked for, best first."""

    places: Tensor
    """(batch, boxes): where each is among the image's regions."""
    mask: Tensor
    logits: Tensor
    """(batch, boxes): the detector's, for that thing."""
    vectors: Tensor
    boxes: Tensor


class Evidence(NamedTuple):
    """Each is (batch, boxes). A `_gap` is a difference of the detector's logits."""

    logit: Tensor
    best_gap: Tensor
    """To the best box."""
    overlap: Tensor
    """The largest intersection over union with a better box."""
    previous_gap: Tensor
    """To the next better box."""
    rank: Tensor
    inside: Tensor
    """The largest share of it that a better box covers, as for a part of that."""
    around: Tensor
    """The largest share of a better box that it covers, as for a group."""
    size: Tensor
    relative_size: Tensor
    """Beside the best box's."""
    likeness: Tensor
    """The cosine to the best box: things of one kind look alike in one photo."""
    label_gap: Tensor
    """To the everyday thing that fits it best, which may be another."""
    noun_gap: Tensor
    """To the bare noun: whether "black cat" fits better than "cat"."""
    has_adjective: Tensor
    has_condition: Tensor
    condition: Tensor
    """The best logit that any region has for the question's other words."""
    near_condition: Tensor
    """The same, among the regions that it touches."""


def _logits(vectors: Tensor, text: Tensor) -> Tensor:
    return (vectors * text[:, None]).sum(dim=-1).clamp(min=_LOWEST_LOGIT)  # which stays float32 under autocast


def candidates(regions: Tensor, boxes: Tensor, mask: Tensor, thing: Tensor, most: int) -> Candidates:
    logits = _logits(regions, thing).masked_fill(~mask, _LOWEST_LOGIT - 1)
    logits, places = logits.topk(min(most, logits.shape[1]), dim=1)
    images = torch.arange(len(places), device=places.device)[:, None]
    return Candidates(places, mask[images, places], logits, regions[images, places], boxes[images, places])


def _most_with_a_better_box(pairs: Tensor) -> Tensor:
    return pairs.tril(-1).amax(dim=2)


def condition_logits(regions: Tensor, mask: Tensor, condition: Tensor) -> Tensor:
    """(batch, regions): each one's logit for the question's other words; the lowest where it has none."""
    is_asked = condition.any(dim=1, keepdim=True) & mask
    return _logits(regions, condition).masked_fill(~is_asked, _LOWEST_LOGIT)


def evidence(
    best: Candidates, *, label_scores: Tensor, noun: Tensor, conditions: Tensor, all_boxes: Tensor
) -> Evidence:
    """`label_scores`, `conditions` and `all_boxes` are those of all the regions."""
    logit, areas = best.logits, area(best.boxes).clamp(min=_SMALLEST_AREA)
    shared = intersection(best.boxes, best.boxes)
    directions = normalize(best.vectors[..., :-1], dim=-1)
    noun_gap = (logit - _logits(best.vectors, noun)) * best.mask
    touches = intersection(best.boxes, all_boxes) > 0
    condition = conditions.amax(dim=1, keepdim=True).expand_as(logit)
    has_condition = condition > _LOWEST_LOGIT
    near_condition = torch.where(touches, conditions[:, None], _LOWEST_LOGIT).amax(dim=2)
    return Evidence(
        logit=logit,
        best_gap=logit - logit[:, :1],
        overlap=_most_with_a_better_box(intersection_over_union(best.boxes)),
        previous_gap=logit.diff(dim=1, prepend=logit[:, :1]),
        rank=torch.ones_like(logit).cumsum(dim=1).log(),
        inside=_most_with_a_better_box(shared / areas[:, :, None]),
        around=_most_with_a_better_box(shared / areas[:, None]),
        size=areas.log(),
        relative_size=(areas / areas[:, :1]).log(),
        likeness=(directions * directions[:, :1]).sum(dim=-1),
        label_gap=logit - label_scores.gather(1, best.places).logit(eps=1e-5),
        noun_gap=noun_gap,
        has_adjective=(noun_gap != 0).any(dim=1, keepdim=True).expand_as(logit).float(),
        has_condition=has_condition.float(),
        condition=condition,
        near_condition=near_condition,
    )


_USUAL = {
    "logit": (-3.5, 1.5),
    "best_gap": (-2.0, 1.5),
    "overlap": (0.3, 0.3),
    "previous_gap": (-0.2, 0.3),
    "rank": (2.0, 0.8),
    "inside": (0.6, 0.4),
    "around": (0.4, 0.4),
    "size": (-3.5, 1.5),
    "relative_size": (-0.5, 1.5),
    "likeness": (0.8, 0.15),
    "label_gap": (-1.0, 1.0),
    "noun_gap": (0.0, 0.5),
    "has_adjective": (0.2, 0.4),
    "has_condition": (0.4, 0.5),
    "condition": (-8.0, 4.0),
    "near_condition": (-8.0, 4.0),
}
"""Roughly each measure's mean and standard deviation on everyday photos."""


def standardised(measures: Evidence) -> Tensor:
    """(batch, boxes, measures), each of about unit size."""
    return torch.stack([(getattr(measures, name) - mean) / spread for name, (mean, spread) in _USUAL.items()], dim=-1)
