"""Quicker forms, for a CPU, of what takes most of a small model's step. Each computes what torch's own form does."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear, normalize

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


def _through(plain: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> tuple[Tensor | None, ...]:
    """Take a kernel's gradients through its plain form, for a method that differentiates those again."""
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    gradients = iter(torch.autograd.grad(plain(*inputs), wanted, gradient, create_graph=True))
    return tuple(next(gradients) if tensor.requires_grad else None for tensor in inputs)


def normed_product(values: Tensor, weight: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return linear(values, weight * (gain / weight.norm()), bias)


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, reduction="sum")


def signed_root_of_unit_length(values: Tensor) -> Tensor:
    """sign(x) · √|x|, scaled to length 1 along the last axis. Its gradient at 0 is taken as 0."""
    return normalize(values.sign() * values.abs().clamp(min=_SHORTEST**2).sqrt(), dim=-1)


class NormedProduct(torch.autograd.Function):
    """`normed_product`. It scales the values, so that a large weight is never copied."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        norm = torch.dot(weight.flatten(), weight.flatten()).sqrt()
        scaled = values * (gain / norm)
        context.save_for_backward(values, weight, gain, bias, scaled, norm)
        if values.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            # For so wide a result, MKL takes half as long again as oneDNN on an AMD processor.
            return torch.ops.mkldnn._linear_pointwise(scaled, weight, bias, "none", [], "")
        return linear(scaled, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, gain, bias, scaled, norm = context.saved_tensors
        if torch.is_grad_enabled():
            return _through(normed_product, gradient, values, weight, gain, bias)
        of_scaled = gradient @ weight
        of_gain = (of_scaled * values).sum() / norm
        of_weight = (gradient.T @ scaled).sub_(weight, alpha=float(of_gain * gain / norm**2))
        return of_scaled.mul_(gain / norm), of_weight, of_gain, gradient.sum(dim=0)


class SummedCrossEntropy(torch.autograd.Function):
    """`summed_cross_entropy`. One exponential serves the loss and its gradient."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        clamped = logits.clamp(max=_LARGEST_EXPONENT)
        rewarded = torch.dot(clamped.flatten(), targets.flatten())
        odds = clamped.exp_()
        total = odds + 1
        context.save_for_backward(logits, targets, odds.div_(total).sub_(targets))
        return total.log_().sum() - rewarded

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        logits, targets, errors = context.saved_tensors
        if torch.is_grad_enabled():
            return _through(summed_cross_entropy, gradient, logits, targets)
        return errors * gradient, None


class SignedRootOfUnitLength(torch.autograd.Function):
    """`signed_root_of_unit_length`, in half as many passes."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        sizes, signs = values.abs(), values.sign()
        length = sizes.sum(dim=-1, keepdim=True).sqrt_().clamp_(min=_SHORTEST)
        slopes = sizes.clamp_(min=_SHORTEST**2).rsqrt_().mul_(signs).div_(length)
        result = values.abs().mul_(slopes)
        context.save_for_backward(values, result, slopes, signs, length)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, result, slopes, signs, length = context.saved_tensors
        if torch.is_grad_enabled():
            return _through(signed_root_of_unit_length, gradient, values)
        along = (gradient * result).sum(dim=-1, keepdim=True).div_(length.square())
        return ((gradient * slopes).sub_(along).mul_(signs).mul_(0.5),)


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
