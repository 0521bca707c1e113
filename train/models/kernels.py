"""Quicker forms, for a CPU, of what takes most of a small model's step. Each computes what torch's own form does."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

_LEVELS = 2**16
_SHORTEST = 1e-12
_LARGEST_EXPONENT = 80.0  # float32 overflows at 88


def is_eager_cpu(values: Tensor) -> bool:
    return values.is_cpu and not torch.compiler.is_compiling()


def dropout_mask(like: Tensor, p: float) -> Tensor:
    """Draw the factors of dropout. Torch's own draws take a fifth of a step; here one draw serves four elements."""
    drawn = torch.empty(-(-like.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    is_kept = drawn.numpy().view(np.uint16)[: like.numel()] >= min(round(p * _LEVELS), _LEVELS - 1)
    return torch.from_numpy(is_kept.view(np.uint8)).view(like.shape).to(like.dtype).mul_(1 / (1 - p))


class NormedProduct(torch.autograd.Function):
    """values @ (gain · weight / ‖weight‖).T + bias. It scales the values, so that a large weight is never copied."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        norm = torch.dot(weight.flatten(), weight.flatten()).sqrt()
        scaled = values * (gain / norm)
        context.save_for_backward(values, scaled, weight, gain, norm)
        if values.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            # For so wide a result, MKL takes half as long again as oneDNN on an AMD processor.
            return torch.ops.mkldnn._linear_pointwise(scaled, weight, bias, "none", [], "")
        return linear(scaled, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # type: ignore[override]
        values, scaled, weight, gain, norm = context.saved_tensors
        of_scaled = gradient @ weight
        of_gain = (of_scaled * values).sum() / norm
        of_weight = (gradient.T @ scaled).sub_(weight, alpha=float(of_gain * gain / norm**2))
        return of_scaled.mul_(gain / norm), of_weight, of_gain, gradient.sum(dim=0)


class SummedCrossEntropy(torch.autograd.Function):
    """Binary cross-entropy from logits, summed. One exponential serves the loss and its gradient."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        clamped = logits.clamp(max=_LARGEST_EXPONENT)
        rewarded = torch.dot(clamped.flatten(), targets.flatten())
        odds = clamped.exp_()
        total = odds + 1
        context.save_for_backward(odds.div_(total).sub_(targets))
        return total.log_().sum() - rewarded

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return context.saved_tensors[0] * gradient, None


class SignedRootOfUnitLength(torch.autograd.Function):
    """sign(x) · √|x|, scaled to length 1 along the last axis. Its gradient at 0 is taken as 0."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        sizes, signs = values.abs(), values.sign()
        length = sizes.sum(dim=-1, keepdim=True).sqrt_().clamp_(min=_SHORTEST)
        slopes = sizes.clamp_(min=_SHORTEST**2).rsqrt_().mul_(signs).div_(length)
        result = values.abs().mul_(slopes)
        context.save_for_backward(result, slopes, signs, length)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        result, slopes, signs, length = context.saved_tensors
        along = (gradient * result).sum(dim=-1, keepdim=True).div_(length.square())
        return (gradient * slopes).sub_(along).mul_(signs).mul_(0.5)


def last_gru_states(cell: nn.GRU, inputs: Tensor, batch_sizes: list[int]) -> Tensor:
    """Run a GRU on packed sequences, longest first. Torch's own loop fills all the inputs' gradient at every step."""
    input_weight, state_weight, input_bias, state_bias = cell.parameters()
    sizes = [2 * cell.hidden_size, cell.hidden_size]
    steps = linear(inputs, input_weight, input_bias).split(batch_sizes)
    state, ended = steps[0].new_zeros(batch_sizes[0], cell.hidden_size), []
    for number, step in enumerate(steps):
        if len(step) < len(state):
            state, last = state.split([len(step), len(state) - len(step)])
            ended.append(last)
        recurrent = linear(state, state_weight, state_bias) if number else state_bias.to(step.dtype)[None]
        (input_gates, input_new), (state_gates, state_new) = step.split(sizes, dim=1), recurrent.split(sizes, dim=1)
        reset, update = (input_gates + state_gates).sigmoid_().chunk(2, dim=1)
        state = torch.addcmul(input_new, reset, state_new).tanh_().lerp(state, update)
    return torch.cat([state, *reversed(ended)])
