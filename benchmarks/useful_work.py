"""The matrix products that a training question needs, with no padding, and the most that one core can do."""

import time

import torch
from torch import nn

from unprior.train.preparation import Training

_FLOPS_FOR_A_WEIGHT = 6  # a multiplication and an addition: forward, for the input's gradient, and for its own
_WITHOUT_THE_INPUTS_GRADIENT = 2 / 3


def matrix_peak() -> float:
    """Measure the FLOP/s of one core in a large float32 product."""
    threads, square, times = torch.get_num_threads(), torch.randn(1536, 1536), []
    torch.set_num_threads(1)
    for _ in range(5):
        start = time.process_time()
        torch.mm(square, square)
        times.append(time.process_time() - start)
    torch.set_num_threads(threads)
    return 2 * len(square) ** 3 / min(times)


def _weights(*modules: nn.Module) -> int:
    return sum(weight.numel() for module in modules for weight in module.parameters() if weight.ndim == 2)


def _regions(training: Training) -> tuple[float, float]:
    """Give the mean number of regions, and the share of their width that is not looked up by label."""
    features = training.train.features
    assert features is not None
    return float(features.counts[training.train.image_rows].mean()), features.stored.shape[1] / features.width


def updn_flops(training: Training) -> float:
    model, (regions, computed) = training.predictor.model, _regions(training)
    part = model.get_submodule
    _, questions = training.train.inputs(torch.arange(10_000).numpy(), torch.device("cpu"))
    first = sum(_weights(part(f"heads.{head}.region")) for head in (0, 1)) * computed * _WITHOUT_THE_INPUTS_GRADIENT
    of_a_region = first + _weights(part("heads.0.score"), part("heads.1.score"))
    of_a_question = _weights(*map(part, ("heads.0.question", "heads.1.question", "image", "question", "classifier")))
    of_words = questions.lengths.float().mean().item() * _weights(part("encoder.cell"))
    return _FLOPS_FOR_A_WEIGHT * (regions * of_a_region + of_words + of_a_question)


def scn_flops(training: Training) -> float:
    model, (regions, computed) = training.predictor.model, _regions(training)
    part = model.get_submodule
    first = _weights(part("region")) * computed + _weights(part("box"))
    of_a_region = _weights(*map(part, ("fusion.region", "fusion.out", "attention", "score")))
    of_a_question = _weights(part("question")) * _WITHOUT_THE_INPUTS_GRADIENT + _weights(part("fusion.question"))
    return _FLOPS_FOR_A_WEIGHT * (regions * (first * _WITHOUT_THE_INPUTS_GRADIENT + of_a_region) + of_a_question)
