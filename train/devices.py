"""Choosing where to compute."""

from typing import TYPE_CHECKING

from unprior.store.errors import UserError

if TYPE_CHECKING:
    import torch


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

    if precision == "mixed":
        is_old = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.float16 if is_old else torch.bfloat16
    return getattr(torch, precision)
