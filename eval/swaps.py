"""Asking each question of the wrong image. What a model still scores then, it did not get from looking."""

import numpy as np


def other_images(images: np.ndarray, seed: int = 0) -> np.ndarray | None:
    """Give each question another of `images`, by a permutation that leaves none in place; None if there is one."""
    distinct, rows = np.unique(images, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(distinct))
    return distinct[np.roll(order, 1)[order.argsort()]][rows] if len(distinct) > 1 else None
