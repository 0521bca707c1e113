"""The demo's trainings. So small a model gains nothing from a second thread, so half of them go to a second process."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from unprior.store.store import Store
from unprior.train.devices import cores
from unprior.train.runs import train
from unprior.userio.progress import progress, silenced

Trainings = Sequence[tuple[str, str]]
"""Models and methods."""


def _in_turn(store: Store, dataset: str, trainings: Trainings, remember: bool = False) -> list[dict[str, Any]]:
    runs, threads = [], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for model, method in trainings:
            table = {"model": model, "method": method}
            folder, metrics = train(store, store.dataset(dataset), table, remember=remember)
            runs.append(table | {"run": str(folder), "metrics": metrics})
    finally:
        torch.set_num_threads(threads)
    return runs


def train_all(store: Store, dataset: str, trainings: Trainings) -> list[dict[str, Any]]:
    """The last is the run that `eval` then finds. What the second process leaves undone is done, or fails, here."""
    half = len(trainings) // 2 if cores() > 1 else 0
    command = [sys.executable, "-P", "-m", __name__, str(store.root), dataset, json.dumps(trainings[:half])]
    with ExitStack() as stack:
        if half:
            other = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            stack.callback(other.kill)
        own = _in_turn(store, dataset, trainings[half:], remember=True)
        with progress("train", None):
            is_done = not half or other.wait() == 0
    with silenced(is_done):
        return _in_turn(store, dataset, trainings[:half]) + own


if __name__ == "__main__":
    _in_turn(Store(Path(sys.argv[1])), sys.argv[2], json.loads(sys.argv[3]))
