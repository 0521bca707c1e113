import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unprior.eval.comparison import compare_scores
from unprior.eval.swaps import other_images


def width(ours, theirs, images):
    low, high = compare_scores(ours, theirs, images, np.full(len(images), "other")).interval
    return high - low


def test_the_interval_is_the_normal_one_of_the_paired_differences_by_image():
    random = np.random.default_rng(0)
    ours, theirs = (random.random((1, 2000)) < share for share in (0.6, 0.5))
    expected = 2 * 1.96 * 100 * (ours * 1.0 - theirs).std() / 2000**0.5
    assert width(ours, theirs, np.arange(2000)) == pytest.approx(expected, rel=0.06)
    copies = (np.tile(ours, 4), np.tile(theirs, 4))  # four questions that say no more than one
    assert width(*copies, np.arange(8000) % 2000) == pytest.approx(expected, rel=0.06)
    assert width(*copies, np.arange(8000)) == pytest.approx(expected / 2, rel=0.06)
    assert width(ours, ours, np.arange(2000)) == 0


def test_seeds_that_disagree_widen_the_interval_by_their_standard_error():
    levels = np.random.default_rng(0).normal(0.5, 0.05, 30)
    found = width(levels[:, None] * np.ones(50), np.zeros((1, 50)), np.arange(50))
    assert found == pytest.approx(2 * 1.96 * 100 * levels.std(ddof=1) / 30**0.5, rel=0.08)


def test_equal_models_are_seldom_told_apart():
    random, told = np.random.default_rng(0), 0
    for _ in range(60):
        ours, theirs = random.random((2, 3, 120)) < random.random(40).repeat(3) + random.normal(0, 0.03, (2, 3, 1))
        low, high = compare_scores(ours, theirs, np.arange(120) // 3, np.full(120, "other"), are_paired=True).interval
        told += not low <= 0 <= high
    assert told <= 6


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_every_image_is_swapped_for_one_other(images):
    others = other_images(np.array(images))
    if len(set(images)) == 1:
        assert others is None
    else:
        assert (others != images).all() and set(others) == set(images)
        assert len(set(zip(images, others, strict=True))) == len(set(images))


def test_compare_sweeps_and_reports_give_the_difference_of_the_runs_own_figures(project, unprior):
    Path("s.toml").write_text(
        "seeds = [0, 1]\ntrain = { epochs = 25, lr = 0.005, hidden = 64, lr_steps = [], select = 'last', "
        "word_dropout = 0, attention_dropout = 0, dropout = 0, classifier_dropout = 0, calibrate = true }\n"
        'rows = [{ model = "q-only" }, { method = "plain" }]'
    )
    swept = unprior.json("sweep", "s.toml")
    blind, seeing = swept["runs"][::2], swept["runs"][1::2]
    sides = (*(one["run"] for one in blind), "--against", *(one["run"] for one in seeing))
    found = unprior.json("compare", *sides)

    def difference(figure):
        return (
            sum(
                figure(one["metrics"]["test"]) - figure(other["metrics"]["test"])
                for one, other in zip(blind, seeing, strict=True)
            )
            / 2
        )

    assert found["difference"] == pytest.approx(difference(lambda test: test["accuracy"]))
    assert found["by_answer_type"]["other"] == pytest.approx(difference(lambda test: test["by_answer_type"]["other"]))
    assert found["interval"][0] < found["difference"] < found["interval"][1] < 0
    assert "a loss" in unprior.text("compare", *sides)
    cell = "{:+.2f} ({:+.2f} to {:+.2f})".format(found["difference"], *found["interval"])
    assert (swept["table"][0][-1], swept["table"][-2][-1]) == ("against plain (95%)", cell)
    unprior.json("report")
    assert cell in Path("report.html").read_text()
    assert all(one["metrics"]["swapped"] == one["metrics"]["test"] for one in blind)
    assert all(one["metrics"]["swapped"]["accuracy"] < one["metrics"]["test"]["accuracy"] - 15 for one in seeing)
    assert json.loads(unprior.text("compare", "runs", "--against", "runs", "--json"))["interval"] == [0, 0]

    unprior.json("augment", "tiny.toml", "--set", "split.scheme=random", "--stage", "teacher")
    other = unprior.json("train", "--method", "plain")["run"]
    assert "other test questions" in unprior.error("compare", other, "--against", blind[0]["run"])
    assert "is not a run" in unprior.error("compare", other, "--against", "nowhere")
