import math

import numpy as np
import pytest
import torch

from unprior.train.methods.poe import beside_the_expert, lean, lean_from_related_types, unbiased_shares
from unprior.train.models.base import soft_target_loss


def test_for_a_softmax_the_two_losses_add_up_to_that_of_the_product():
    logits, expert, votes = torch.tensor([[0.3, -1.2]]), torch.tensor([[math.log(9), 0.0]]), torch.tensor([[0.0, 1.0]])
    within, settled = beside_the_expert(logits, expert, votes)
    of_the_group = -torch.cat([settled, torch.tensor([[2.0]])], dim=1).log_softmax(dim=1)[0, 1]
    yes, no, other = math.exp(0.3), math.exp(-1.2), math.exp(2)
    assert (within + of_the_group).item() == pytest.approx(
        -math.log((yes + no) / (yes + no + other) * no / (9 * yes + no))
    )


@pytest.mark.parametrize("steps", [30, 300])
@pytest.mark.parametrize("yes", [90, 10, 100])
def test_a_blind_model_with_binary_cross_entropy_learns_neither_the_prior_nor_its_opposite(steps, yes):
    """Simply added, the expert let long training raise the favoured logit all the same."""
    expert = torch.from_numpy(lean(np.array([[yes, 100.0 - yes]]), 1e-3, np.array([0.5, 0.5]))).float()
    targets = torch.eye(2)[[0] * yes + [1] * (100 - yes)]
    logits = torch.zeros(1, 2, requires_grad=True)
    for _ in range(steps):
        within, settled = beside_the_expert(logits.expand(100, 2), expert, targets)
        logits = logits - torch.autograd.grad(within + soft_target_loss(settled, targets), logits)[0]
    assert logits[0, 0].item() == pytest.approx(logits[0, 1].item(), abs=0.02)
    assert logits.min() > 1


def test_one_sided_types_do_not_set_the_usual_share_of_yes():
    counts = np.array([[6000, 4000], [0, 50_000], [0, 0]], dtype=float)
    assert unbiased_shares(counts) == pytest.approx([0.6, 0.4], abs=1e-3)


def test_the_open_expert_excuses_only_what_a_type_lacks_and_its_relatives_have():
    #                   white red black tennis
    counts = np.array([[500, 300, 0, 0], [400, 200, 400, 0], [0, 0, 0, 900]], dtype=float)
    expert = lean_from_related_types(counts, 1.0)
    assert expert[0, 2] < -4
    assert expert[0, 3] == expert[2, 0] == 0
