"""Choosing where to compute."""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from unprior.userio.errors import UserError
from unprior.userio.progress import say_once

if TYPE_CHECKING:
    import torch

_DRIVER = Path("/dev/nvidiactl")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _unusable() -> str:
    """Why torch cannot use this machine's GPU, with the fix; nothing if it can, or if there is none."""
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            try:
                torch.ones(1, device="cuda").add_(1).item()
                return ""
            except torch.OutOfMemoryError:
                return ""
            except RuntimeError as error:  # such as a card that is older than any that this build has kernels for
                cause = str(error)
        elif not _DRIVER.exists() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return ""
        else:
            cause = (
                str(caught[0].message) if caught else "it sees no device" if torch.version.cuda else "it is a CPU build"
            )
    return (
        f"This machine has an NVIDIA driver, but torch {torch.__version__} cannot use a GPU: "
        f"{cause.splitlines()[0].rstrip('.')}. "
        'Install a build that fits the card and the driver (see pytorch.org): make setup TORCH="torch --index-url URL".'
    )


def describe_gpu() -> tuple[bool, str]:
    """Whether torch can use a GPU, and a sentence that says which, or why not."""
    import torch

    if not _unusable() and torch.cuda.is_available():
        return True, f"A GPU was found: {torch.cuda.get_device_name()}."
    return False, _unusable() or "No GPU was found."


def check_device(name: str) -> None:
    """Raise if a GPU is named that is not there. Only then is torch imported."""
    if name.startswith("cuda"):
        choose_device(name)


def choose_device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        if _unusable():
            say_once(f"Warning: using the CPU. {_unusable()}")
        return torch.device("cuda" if torch.cuda.is_available() and not _unusable() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and _unusable():
        raise UserError(_unusable())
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
