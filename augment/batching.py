"""Running a model over many items: in batches that shrink on a GPU, and a thread for each core on a CPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from unprior.userio.errors import UserError
from unprior.userio.progress import say

T = TypeVar("T")
R = TypeVar("R")


class BatchSize:
    """A batch size that halves, for good, whenever the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def call(self, function: Callable[[int], R]) -> R:
        while True:
            try:
                return function(self.size)
            except RuntimeError as error:  # torch's and CTranslate2's errors share only their wording
                if "out of memory" not in str(error).lower():
                    raise
            if self.size == 1:
                raise UserError('The GPU is out of memory even for a batch of one. Free it, or set device = "cpu".')
            self.size //= 2
            say(f"The GPU is out of memory; going on with batches of {self.size}.")


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def on_each_core(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with each call on one of torch's cores.

    That is faster than sharing each matrix product among the cores, and the result does not depend on their number.
    """
    import torch

    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(cores)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
