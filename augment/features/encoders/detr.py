"""Region features from a photo, through DETR."""

import json
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_weights

from unprior.augment.features.encoders.base import PhotoEncoder, Resized
from unprior.augment.features.layouts.base import Raw
from unprior.augment.hub import ModelFiles, loading

if TYPE_CHECKING:
    from PIL.Image import Image

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LONG_SIDE = 1333 / 800
_NORM_EPSILON = 1e-5
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def _resnet_name(name: str) -> str:
    """A weight's name in timm's ResNet as its name in transformers' own."""
    head, found, tail = name.partition("backbone.conv_encoder.model.")
    if not found:
        return name
    tail = re.sub(r"^layer(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.", tail)
    tail = tail.replace("downsample.0", "shortcut.convolution").replace("downsample.1", "shortcut.normalization")
    parts = {"conv": "convolution", "bn": "normalization"}
    tail = re.sub(r"^(conv|bn)1\.", lambda match: f"embedder.embedder.{parts[match[1]]}.", tail)
    tail = re.sub(r"\.(conv|bn)(\d)\.", lambda match: f".layer.{int(match[2]) - 1}.{parts[match[1]]}.", tail)
    return head + found + tail


def _load(folder: Path) -> Any:
    """The published checkpoints ask for timm, which needs torchvision; the same ResNet is built without either."""
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    config = json.loads((folder / "config.json").read_text("utf-8"))
    if not config.get("backbone_config"):
        if config.get("dilation") or config.get("backbone") not in _RESNET_DEPTHS:
            raise ValueError(f"its backbone is not a plain {' or '.join(_RESNET_DEPTHS)}")
        config["backbone_config"] = ResNetConfig(depths=_RESNET_DEPTHS[config.pop("backbone")], out_features=["stage4"])
        config["use_timm_backbone"] = False
    weights = {_resnet_name(name): value for name, value in load_file(folder / "model.safetensors").items()}
    model, report = DetrForObjectDetection.from_pretrained(
        None, config=DetrConfig(**config), state_dict=weights, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"its weights lack {sorted(report['missing_keys'])[0]}")
    return model.eval()


def _folded(model: Any) -> Any:
    """Each frozen batch norm becomes part of its convolution, and the maps stay in the layout that those work in."""
    for layer in list(model.modules()):
        if hasattr(layer, "convolution"):
            own, norm = layer.convolution, layer.normalization
            own.weight, own.bias = fuse_conv_bn_weights(
                own.weight, own.bias, norm.running_mean, norm.running_var, _NORM_EPSILON, norm.weight, norm.bias
            )
            layer.normalization = torch.nn.Identity()
    return model.to(memory_format=torch.channels_last)


def pool(grid: Tensor, boxes: Tensor) -> Tensor:
    """The mean of `grid` (channels, rows, columns) over each box (boxes, 4; 0..1), weighting cells by their overlap."""

    def weights(start: Tensor, end: Tensor, cells: int) -> Tensor:
        edges = torch.arange(cells, device=grid.device)
        start = (start * cells).clamp(max=cells - 1e-3)[:, None]
        end = torch.maximum((end * cells)[:, None], start + 1e-3)  # a box with no area takes the cell that it is in
        overlap = (torch.minimum(end, edges + 1) - torch.maximum(start, edges)).clamp(min=0)
        return overlap / overlap.sum(dim=1, keepdim=True)

    down = weights(boxes[:, 1], boxes[:, 3], grid.shape[1])
    across = weights(boxes[:, 0], boxes[:, 2], grid.shape[2])
    return (down[:, :, None] * across[:, None, :]).flatten(1) @ grid.flatten(1).T


class Detector(PhotoEncoder):
    """The best boxes, each with the backbone's last map pooled over it, joined to the decoder's state for it."""

    def __init__(self, model: ModelFiles, size: int, regions: int, device: str = "auto") -> None:
        super().__init__(device)
        self._size, self._regions = size, regions
        with loading(model) as folder:
            self._model = _folded(_load(folder)).to(self._device)
        self._kept = threading.local()
        self._model.model.input_projection.register_forward_pre_hook(self._keep_grids)

    def _keep_grids(self, _: torch.nn.Module, inputs: tuple[Tensor]) -> None:
        self._kept.grids = inputs[0]

    def resized(self, photo: "Image") -> Resized:
        from PIL.Image import Resampling

        scale = min(self._size / min(photo.size), self._size * _LONG_SIDE / max(photo.size))
        width, height = (max(1, round(side * scale)) for side in photo.size)
        return Resized(np.array(photo.resize((width, height), Resampling.BILINEAR)), photo.size)

    @torch.inference_mode()
    def _detect(self, photos: Sequence[Resized]) -> list[Raw]:
        output = self._model(pixel_values=self._pixels(photos, _MEAN, _DEVIATION))
        found = []
        for row, photo in enumerate(photos):
            confidence = output.logits[row].softmax(dim=-1)[:, :-1].amax(dim=-1)  # the last class is "no object"
            best = confidence.argsort(descending=True, stable=True)[: self._regions]
            centres, sides = output.pred_boxes[row, best].split(2, dim=1)
            boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)
            features = torch.cat([pool(self._kept.grids[row], boxes), output.last_hidden_state[row, best]], dim=1)
            in_pixels = boxes.cpu() * torch.tensor(photo.size * 2)
            found.append(Raw("", features.cpu().numpy(), in_pixels.numpy(), photo.size))
        return found
