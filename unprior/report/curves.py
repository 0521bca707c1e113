"""Learning curves, as the coordinates of an SVG drawing."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise, zip_longest
from statistics import mean
from typing import Any

History = Sequence[Mapping[str, Any]]
"""A run's `epochs.jsonl`."""
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 470, 16, 215
_TICKS = 6


def phase_changes(history: History) -> list[int]:
    """List the epochs that begin with other losses than the one before had."""
    return [now["epoch"] for before, now in pairwise(history) if before["losses"].keys() != now["losses"].keys()]


def curves(
    groups: Mapping[str, Sequence[History]], split: str, kept: Mapping[str, Sequence[int]]
) -> dict[str, Any] | None:
    """Draw the accuracy on a split after each epoch: each label's mean over its seeds, and their `kept` epochs."""
    series = {
        label: [mean(seed[split]["accuracy"] for seed in epoch if seed) for epoch in zip_longest(*runs)]
        for label, runs in groups.items()
        if runs[0][0][split]
    }
    if not series:
        return None
    values, epochs = [value for line in series.values() for value in line], max(map(len, series.values()))
    step = next(step for step in (1, 2, 5, 10, 20) if max(values) - min(values) <= 5 * step)
    low, high = step * math.floor(min(values) / step), step * (math.floor(min(max(values), 99.9) / step) + 1)
    low = min(low, high - step)

    def x(epoch: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (epoch - 1) / max(epochs - 1, 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low), 1)

    def drawn(label: str, line: list[float]) -> dict[str, Any]:
        return {
            "label": label,
            "colour": list(groups).index(label),
            "points": " ".join(f"{x(epoch)},{y(value)}" for epoch, value in [(1, line[0]), *enumerate(line, 1)]),
            "kept": [(x(epoch), y(line[epoch - 1])) for epoch in sorted(set(kept[label]))],
            "changes": [(epoch, x(epoch), y(line[epoch - 1])) for epoch in phase_changes(groups[label][0])],
            "last": line[-1],
        }

    ticks = [epoch for epoch in range(1, epochs + 1) if epoch == 1 or epoch % math.ceil(epochs / _TICKS) == 0]
    return {
        "split": split,
        "lines": [drawn(label, line) for label, line in series.items()],
        "levels": [(level, y(level)) for level in range(low, high + 1, step)],
        "epochs": [(epoch, x(epoch)) for epoch in ticks],
    }
