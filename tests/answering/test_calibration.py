import numpy as np
import pytest

from unprior.eval.calibration import Calibration, calibration_error, lowest_confidence


def world(seed, count):
    """An overconfident model: it claims the logit x, and is right with the logit x / 2 - 1."""
    random = np.random.default_rng(seed)
    claimed = random.normal(1, 3, count)
    truth = 1 / (1 + np.exp(1 - claimed / 2))
    return np.stack([np.ones(count), claimed], axis=1), truth, (random.random(count) < truth).astype(float)


def test_the_fit_finds_the_true_weights_from_hard_or_soft_scores():
    signs, truth, right = world(0, 20_000)
    assert Calibration.fit(signs, truth).weights == pytest.approx([-1, 0.5], abs=0.002)
    assert Calibration.fit(signs, right).weights == pytest.approx([-1, 0.5], abs=0.05)


@pytest.mark.parametrize("count", [1, 30, 5000])
def test_a_model_that_is_always_right_gets_a_confidence_that_grows_with_the_evidence(count):
    signs = np.tile([1.0, 14.0], (count, 1))
    assert 1 - 0.1 / count < Calibration.fit(signs, np.ones(count))(signs)[0] < 1


def test_the_calibration_error_is_the_weighted_gap_of_each_range():
    confidence, scores = np.array([0.9, 1.0, 0.25, 0.25]), np.array([1, 0, 1, 0])
    assert calibration_error(confidence, scores) == pytest.approx(0.5 * 0.45 + 0.5 * 0.25)


@pytest.mark.parametrize(("count", "least_answered"), [(300, 0.06), (3000, 0.15)])
def test_the_risk_holds_on_new_questions_nine_times_in_ten(count, least_answered):
    new_signs, new_truth, _ = world(999, 20_000)
    met, answered = [], []
    for seed in range(60):
        signs, _, right = world(seed, count)
        calibration = Calibration.fit(signs, right)
        threshold = lowest_confidence(calibration(signs), right, 0.2)
        is_answered = calibration(new_signs) >= (2 if threshold is None else threshold)
        met.append((1 - new_truth[is_answered]).sum() <= 0.2 * is_answered.sum())
        answered.append(is_answered.mean())
    assert np.mean(met) >= 0.9
    assert np.mean(answered) > least_answered


def test_answers_of_one_confidence_stand_or_fall_together():
    scores = np.array([1.0] * 50 + [0.0] * 50)
    assert lowest_confidence(np.full(100, 0.5), scores, 0.2) is None
    assert lowest_confidence(np.full(100, 0.5), scores, 0.7) == 0
    assert lowest_confidence(np.repeat([0.9, 0.1], 50), scores, 0.2) == 0.9
