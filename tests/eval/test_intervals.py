"""Intervals, against the textbook's and against simulations whose truth is known."""

import numpy as np
import pytest

from unprior.eval.intervals import difference, estimate


def width(result):
    return result.interval[1] - result.interval[0]


def coverage(draw, truth, samples=200):
    random = np.random.default_rng(0)
    intervals = [draw(random).interval for _ in range(samples)]
    return np.mean([low <= 100 * truth <= high for low, high in intervals])


@pytest.mark.parametrize("truth", [0.01, 0.1, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("sizes", [[1] * 30, [5] * 6, [1] * 300, [10] * 30, [1] * 20 + [8] * 5 + [40]], ids=len)
def test_a_scores_interval_covers_the_truth(truth, sizes):
    images = np.repeat(np.arange(len(sizes)), sizes)

    def draw(random):
        ease = random.beta(truth / 2, (1 - truth) / 2, len(sizes))  # an image's questions mostly go one way
        return estimate(random.random(len(images)) < ease[images], images)

    assert coverage(draw, truth) >= 0.9


@pytest.mark.parametrize(("ours", "theirs"), [(0.6, 0.5), (0.99, 0.95), (0.03, 0.0), (1.0, 0.05)])
@pytest.mark.parametrize("questions", [30, 300])
def test_a_paired_differences_interval_covers_the_truth(ours, theirs, questions):
    def draw(random):
        hardness = random.random(questions)
        return difference(hardness < ours, hardness < theirs, np.arange(questions) // 2)

    assert coverage(draw, ours - theirs) >= 0.9


@pytest.mark.parametrize("runs", [2, 3, 5])
@pytest.mark.parametrize(("our_spread", "their_spread"), [(0, 0), (0.03, 0.03), (0.03, 0), (0.1, 0)])
def test_an_interval_over_seeds_covers_the_truth(runs, our_spread, their_spread):
    def draw(random):
        hardness = random.random(500) + random.normal(0, 0.1, (2, runs, 500))
        ours, theirs = random.normal(0.55, our_spread, (runs, 1)), random.normal(0.5, their_spread, (runs, 1))
        return difference(hardness[0] < ours, hardness[1] < theirs, np.arange(500))

    assert coverage(draw, 0.05, samples=400) >= 0.9


def test_with_many_images_the_interval_is_the_normal_one_of_the_images():
    random = np.random.default_rng(0)
    ours, theirs = (random.random(2000) < share for share in (0.6, 0.5))
    expected = 2 * 1.96 * 100 * (ours * 1.0 - theirs).std() / 2000**0.5
    assert width(difference(ours, theirs, np.arange(2000))) == pytest.approx(expected, rel=0.03)
    copies = (np.tile(ours, 4), np.tile(theirs, 4))  # four questions that say no more than one
    assert width(difference(*copies, np.arange(8000) % 2000)) == pytest.approx(expected, rel=0.03)
    assert width(difference(*copies, np.arange(8000))) == pytest.approx(expected / 2, rel=0.03)
    apart = estimate(ours, np.arange(2000)).less(estimate(theirs, np.arange(2000)))
    assert width(apart) == pytest.approx(expected, rel=0.04)


def test_seeds_that_disagree_give_students_interval():
    levels = np.array([0.4, 0.45, 0.5])
    result = estimate(levels[:, None] * np.ones(5000), np.arange(5000))
    assert width(result) == pytest.approx(2 * 4.303 * 5 / 3**0.5, rel=0.01)


def test_a_perfect_score_has_about_the_exact_binomial_interval():
    assert estimate(np.ones(30), np.arange(30)).interval == pytest.approx((100 * 0.025 ** (1 / 30), 100), abs=2)


def test_weights_count_and_too_few_images_give_no_interval():
    result = estimate(np.array([1, 0, 0, 1, 1, 1]), np.arange(6), weights=np.array([3, 1, 0, 0, 0, 0]))
    assert (result.mean, result.interval, result.questions) == (75, None, 2)
    assert f"{result:.1f}" == "75.0 (too few images)"
