"""Choosing where to compute."""

import torch

from unprior.store.errors import UserError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f'The device is set to "{name}", but torch {torch.__version__} sees no such GPU. Use "auto".')
    return device
