"""Verdicts on models whose truth is known, over many samples."""

from types import SimpleNamespace

import numpy as np
import pytest
from benches import choices, write_table
from worlds import questions_from

from unprior.auditing.benchmark import Benchmark
from unprior.auditing.model import audit_model
from unprior.auditing.probes import draw_probes
from unprior.auditing.replies import scored
from unprior.readers.questions import read_file

COLOURS = ["red", "blue", "green", "pink", "grey", "brown", "black", "white"]


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    """One question to an image. The prior is right for 70% of yes/no, and for 30% of the colours."""
    random, rows = np.random.default_rng(0), []
    for image in range(1600):
        if image % 2:
            rows.append((image, "Is it on?", "yes" if random.random() < 0.7 else "no"))
        else:
            rows.append((image, "What color is it?", random.choice(COLOURS, p=[0.3, *[0.1] * 7])))
    questions = questions_from(tmp_path_factory.mktemp("world"), rows)
    split = np.where(questions.image_id.astype(int) < 400, "train", "test")
    corpus = SimpleNamespace(
        questions=questions, split=split, artifacts={}, rows=lambda name: np.flatnonzero(split == name)
    )
    return Benchmark.of_corpus(corpus, "vqa", "test")


def audited(benchmark, model, limit=300, seed=0):
    """`model` takes whether the question is yes/no, the shown image's true answer, and a generator."""
    probes, random = draw_probes(benchmark, limit, seed), np.random.default_rng(seed)
    truth = dict(zip(benchmark.questions.image_id.tolist(), benchmark.questions.answer.tolist(), strict=True))
    replies = [model(probe.text.startswith("Is"), truth.get(probe.shown, "unknown"), random) for probe in probes.each]
    return audit_model(benchmark, scored(benchmark, probes, replies, normalise=True))


def coin(is_yes_no, truth, random):
    return str(random.choice(["yes", "no"] if is_yes_no else COLOURS))


def uneven(is_yes_no, truth, random):
    """Simply right on 80% of yes/no and 45% of the rest."""
    if random.random() < (0.8 if is_yes_no else 0.45):
        return truth
    return str(random.choice([answer for answer in (["yes", "no"] if is_yes_no else COLOURS) if answer != truth]))


def half_guesses(is_yes_no, truth, random):
    return truth if random.random() < 0.5 else "yes" if is_yes_no else "red"


def avoids(is_yes_no, truth, random):
    return "no" if is_yes_no else str(random.choice(COLOURS[1:]))


@pytest.mark.parametrize(
    ("model", "looks", "prior"),
    [
        (coin, {False, None}, {"none"}),
        (uneven, {True}, {"none"}),
        (half_guesses, {True}, {"leans"}),
        (avoids, {False, None}, {"inverted"}),
    ],
)
def test_known_models_get_their_verdicts_in_nine_samples_of_ten(benchmark, model, looks, prior):
    audits = [audited(benchmark, model, seed=seed) for seed in range(20)]
    assert sum(audit["looks"] in looks for audit in audits) >= 18
    assert sum(audit["prior"] in prior for audit in audits) >= 18


def test_a_small_sample_says_that_it_cannot_tell_and_its_intervals_cover(benchmark):
    audits = [audited(benchmark, uneven, 30, seed) for seed in range(40)]
    assert sum(audit["prior"] is None for audit in audits) >= 36
    assert not any(audit["looks"] is False for audit in audits)
    assert sum(audit["intervals"]["accuracy"][0] < 62.5 < audit["intervals"]["accuracy"][1] for audit in audits) >= 36
    for audit in audits:
        assert all(high - low > 5 for low, high in audit["intervals"].values())
        assert audit["counts"].keys() == audit["splits"].keys() <= audit["intervals"].keys() | audit["left_out"].keys()


@pytest.mark.parametrize("wording", ["The answer is {}.", "<think>Perhaps no.</think>{}", "\\boxed{{{}}}"])
def test_the_answer_is_taken_from_the_reply(benchmark, wording):
    audit = audited(benchmark, lambda is_yes_no, truth, random: wording.format(truth))
    assert (audit["accuracy"], audit["looks"], audit["prior"], audit["no_answer"]) == (100, True, "none", 0)


def test_replies_that_match_nothing_are_shown_and_get_no_verdict(benchmark):
    audit = audited(
        benchmark, lambda is_yes_no, truth, random: "" if truth == "unknown" else f"I would guess at {truth}, perhaps"
    )
    assert (audit["looks"], audit["prior"], audit["no_answer"]) == (None, None, 300)
    assert audit["verdict"].startswith("No verdict") and "I would guess at" in audit["verdict"]


def test_looking_is_not_said_without_a_word_when_blind_scores_higher(benchmark):
    def model(is_yes_no, truth, random):
        if truth == "unknown":
            return "yes" if is_yes_no else "red"
        return truth if random.random() < 0.35 else "no" if not is_yes_no else "red"

    audit = audited(benchmark, model, limit=None)
    assert audit["looks"] and "higher blind" in audit["verdict"]


def test_rotations_reveal_a_preference_for_a_position(tmp_path):
    benchmark = Benchmark.of_file(read_file(write_table(tmp_path / "bench.csv", choices(100, at_b=1))))
    probes = draw_probes(benchmark)
    always_b = audit_model(benchmark, scored(benchmark, probes, ["B"] * len(probes.each), normalise=True))
    assert [always_b[name] for name in ("accuracy", "circular", "steady")] == [100, 0, 0]
    assert (always_b["positions"]["B"]["mean"], always_b["positions"]["B"]["true"]) == (100, 25)
    assert "prefers position B" in always_b["verdict"]
    knows = audit_model(benchmark, scored(benchmark, probes, probes.questions.answer.tolist(), normalise=True))
    assert (knows["circular"], knows["steady"], "prefers" in knows["verdict"]) == (100, 100, False)
