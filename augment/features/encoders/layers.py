"""A layer of CLIP's transformer, rearranged so that it passes over its activations less often."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

_QUICK_GELU = 1.702  # CLIP's activation is x·sigmoid(1.702 x)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer


class FusedLayer(nn.Module):
    """Queries, keys and values come from one product, and the activation's factor moves into the weights around it."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention, up, down = layer.self_attn, layer.mlp.fc1, layer.mlp.fc2
        parts = (attention.q_proj, attention.k_proj, attention.v_proj)
        self.heads: int = attention.num_heads
        self.first_norm, self.second_norm, self.out = layer.layer_norm1, layer.layer_norm2, attention.out_proj
        self.all_three = _linear(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))
        self.up = _linear(up.weight * _QUICK_GELU, up.bias * _QUICK_GELU)
        self.down = _linear(down.weight / _QUICK_GELU, down.bias)

    def forward(self, states: Tensor, *_: Any, **__: Any) -> Tensor:
        """states: (photos, tokens, width)"""
        projected = self.all_three(self.first_norm(states)).unflatten(-1, (3, self.heads, -1))
        attended = scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4))
        states = self.out(attended.transpose(1, 2).flatten(2)).add_(states)
        return self.down(silu(self.up(self.second_norm(states)), inplace=True)).add_(states)


def fuse_layers(tower: Any) -> None:
    """Replace the layers of a vision tower, if they are CLIP's. It then serves for inference only."""
    if tower.config.hidden_act == "quick_gelu":
        tower.encoder.layers = nn.ModuleList(map(FusedLayer, tower.encoder.layers))
