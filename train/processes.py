"""Data-parallel training under torchrun: each process takes a share of every batch, and the first one writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from unprior.train.devices import choose_device
from unprior.userio.progress import silenced

if TYPE_CHECKING:
    from torch import Tensor

_PATIENCE = timedelta(hours=6)  # the others wait while the first process evaluates


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1

    @classmethod
    def of_torchrun(cls) -> "Processes":
        if "LOCAL_RANK" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> str:
        """Each process has a GPU of its own."""
        return f"cuda:{os.environ['LOCAL_RANK']}" if self.size > 1 and choose_device(name).type == "cuda" else name

    @contextmanager
    def joined(self, device: str) -> Iterator[None]:
        """No process enters the block before all have come to it."""
        if self.size == 1:
            yield
            return
        import torch

        if is_gpu := (own := choose_device(self.device(device))).type == "cuda":
            torch.cuda.set_device(own)
        torch.distributed.init_process_group("nccl" if is_gpu else "gloo", timeout=_PATIENCE)
        self.wait()
        with silenced(not self.writes):
            yield
        self.wait()
        torch.distributed.destroy_process_group()

    def wait(self) -> None:
        if self.size > 1:
            import torch

            torch.distributed.barrier()

    def add_up(self, tensors: Iterable["Tensor"]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.size > 1:
            import torch

            for tensor in tensors:
                torch.distributed.all_reduce(tensor)
