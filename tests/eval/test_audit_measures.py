"""The measures, against values worked out the slow way."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pytest
from worlds import questions_from

from unprior.eval.audit.intervals import Resampled
from unprior.eval.audit.rules import Shortcuts
from unprior.eval.audit.tails import head_and_tail


@pytest.mark.parametrize("seed", range(3))
def test_counterexamples_are_those_of_rules_mined_one_by_one(tmp_path, seed):
    random, rows = np.random.default_rng(seed), []
    for image in range(500):
        words = random.choice(list("bcdefghi"), random.integers(1, 7), replace=False).tolist()
        answer = "x" if {"b", "c"} <= {*words} else random.choice(list("pqrstuvw"), p=[0.3, *[0.1] * 7])
        rows.append((image, " ".join(words), answer))
    train, test = questions_from(tmp_path, rows[:400]), questions_from(tmp_path, rows[400:])
    counts, usual = defaultdict(Counter), [answer for answer, _ in Counter(train.answer).most_common()]
    for text, answer in zip(train.question, train.answer, strict=True):
        for size in range(5):
            for words in combinations(text.split(), size):
                counts[frozenset(words)][answer] += 1
    best = {words: (top := max(usual, key=own.__getitem__), own[top] / own.total()) for words, own in counts.items()}
    rules = {
        words: answer
        for words, (answer, confidence) in best.items()
        if words and counts[words][answer] >= 5 and confidence >= 0.3
        if not any(best[words - {word}][0] == answer and best[words - {word}][1] >= confidence for word in words)
    }
    given = [{answer for words, answer in rules.items() if words <= {*text.split()}} for text in test.question]
    expected = [bool(own) and answer not in own for own, answer in zip(given, test.answer, strict=True)]
    shortcuts = Shortcuts(train)
    assert 0 < sum(expected) < 100
    assert shortcuts.counterexamples(test).tolist() == expected
    matched = sum({"b", "c"} <= {*text.split()} for text in test.question)
    order = next(found for text in train.question if len(found := [w for w in text.split() if w in "bc"]) == 2)
    assert shortcuts.strongest(test, 3)[0] == (order, "x", counts[frozenset("bc")].total(), 100, 100, matched)


def test_only_the_uneven_groups_have_a_head_and_a_tail(tmp_path):
    groups = {"Why?": "p" * 12 + "q" * 2 + "r", "Who is it?": "pq" * 4, "How?": "ppp", "Which?": "ppqqr"}
    rows = [(1, text, answer) for text, answers in groups.items() for answer in answers]
    questions = questions_from(tmp_path, rows)
    head, tail = head_and_tail(questions)
    assert set(questions.question[head | tail]) == {"Why?"}
    assert (Counter(questions.answer[head]), Counter(questions.answer[tail])) == ({"p": 12}, {"q": 2, "r": 1})


def test_an_interval_is_that_of_the_images_not_of_the_questions():
    values = np.repeat(np.arange(400) % 2, 10).astype(float)
    found = Resampled({"a": values, "none": values * np.nan}, np.repeat(np.arange(400), 10))
    assert found.of("a") == pytest.approx((50, 50 - 1.96 * 50 / 20, 50 + 1.96 * 50 / 20), abs=0.6)
    assert (found.of("a", less="a"), found.of("none")) == ((0, 0, 0), None)
