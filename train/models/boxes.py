"""Geometry of boxes, each x1, y1, x2, y2."""

import torch
from torch import Tensor

_TINY = 1e-12


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(dim=-1)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """The area that each of `first` (batch, m, 4) shares with each of `second` (batch, n, 4): (batch, m, n)."""
    first, second = first[:, :, None], second[:, None]
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    return sides.clamp(min=0).prod(dim=-1)


def intersection_over_union(boxes: Tensor) -> Tensor:
    """Of every two boxes of an image: (batch, boxes, boxes)."""
    shared, areas = intersection(boxes, boxes), area(boxes)
    return shared / (areas[:, :, None] + areas[:, None] - shared).clamp(min=_TINY)
