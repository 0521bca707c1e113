"""The optimisers, none of which makes the host wait for a GPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unprior.train.settings import LoopSettings


class ScaledAdamax(torch.optim.Adamax):
    """Adamax for float16. It undoes a step whose gradient overflowed, where the scaler would read that back."""

    _step_supports_amp_scaling = True
    found_inf: Tensor

    def _changed(self) -> dict[tuple[int, str], Tensor]:
        """Collect all that a step changes."""
        tensors: dict[tuple[int, str], Tensor] = {}
        for group in self.param_groups:
            for weight in group["params"]:
                named = {"weight": weight, **self.state.get(weight, {})}
                tensors |= {(id(weight), name): tensor for name, tensor in named.items()}
        return tensors

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        before = {key: tensor.clone() for key, tensor in self._changed().items()}
        super().step()
        overflowed = self.found_inf.sum() > 0
        for key, tensor in self._changed().items():
            tensor.copy_(torch.where(overflowed, before.get(key, 0), tensor))


def make_optimiser(
    trained: nn.Module, groups: list[dict[str, Any]], settings: LoopSettings, device: torch.device, is_scaled: bool
) -> torch.optim.Optimizer:
    """Build the optimiser. `groups` are a model's `parameter_groups`; all other parameters come first, in one."""
    groups = [
        {"lr": settings.lr * group.get("lr_factor", 1)} | group | {"params": list(group["params"])} for group in groups
    ]
    grouped = {id(weight) for group in groups for weight in group["params"]}
    groups.insert(0, {"params": [weight for weight in trained.parameters() if id(weight) not in grouped]})
    kinds: dict[str, Any] = {
        "adam": partial(torch.optim.Adam, fused=True),
        "adamw": partial(torch.optim.AdamW, fused=True),
        "adamax": partial(ScaledAdamax, capturable=device.type == "cuda") if is_scaled else torch.optim.Adamax,
    }
    return kinds[settings.optimizer](groups, lr=settings.lr, weight_decay=settings.weight_decay)
