"""Choosing where to compute."""

import os
from typing import TYPE_CHECKING

from unprior.userio.errors import UserError

if TYPE_CHECKING:
    import torch


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_gpu() -> tuple[bool, str]:
    """Whether torch can use a GPU, and a sentence that says which, or why not."""
    import torch

    if torch.cuda.is_available():
        return True, f"A GPU was found: {torch.cuda.get_device_name()}."
    return False, "No GPU was found."


def check_device(name: str) -> None:
    """Raise if a GPU is named that is not there. Only then is torch imported."""
    if name.startswith("cuda"):
        choose_device(name)


def choose_device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f'The device is set to "{name}", but torch {torch.__version__} sees no such GPU. Use "auto".')
    return device


def choose_dtype(precision: str, device: "torch.device") -> "torch.dtype":
    import torch

    if precision == "auto":  # a CPU that only emulates bfloat16 is several times slower with it
        is_native = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        precision = "mixed" if is_native else "float32"
    if precision == "mixed":
        is_old = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.float16 if is_old else torch.bfloat16
    return getattr(torch, precision)
