import json
from pathlib import Path

import pytest
from worlds import write_csv, write_json

import unprior as api

pytestmark = pytest.mark.usefixtures("empty_folder")
HEADER = ("question_id", "image", "question", "answer")


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


@pytest.fixture
def truth(empty_folder):
    return write_csv("truth.csv", [("07", "a.jpg", "Who?", "Ann"), ("1", "b.jpg", "How far?", "2.0")], HEADER)


def test_every_way_to_name_a_question_pairs_alike(unprior, truth):
    keys = [
        [{"questionId": "07"}, {"questionId": 1}],
        [{"image": "a.jpg"}, {"image": "b.png"}],
        [{"image": "a", "question": "who"}, {"image": "b", "question": "How far?"}],
    ]
    for first, second in keys:
        write_lines("r.jsonl", [second | {"text": 2.0}, first | {"text": "Bob"}])
        assert unprior.json("score", "r.jsonl", truth)["accuracy"] == 50
    log = [{"doc_id": 0, "filtered_resps": ["Ann"], "target": "x"}, {"doc_id": 1, "filtered_resps": "2", "target": "2"}]
    assert unprior.json("score", write_lines("log.jsonl", log), truth)["accuracy"] == 100
    assert unprior.json("score", "log.jsonl", "log.jsonl")["accuracy"] == 50
    write_lines("log.jsonl", [log[0] | {"input": "How far?"}, log[1]])
    assert "that row asks 'Who?'" in unprior.error("score", "log.jsonl", truth)
    assert api.score(write_json(Path("r.json"), {"07": "ann", "1": "3"}), truth)["accuracy"] == 50


def test_a_table_with_both_is_never_scored_against_itself(unprior):
    write_csv("both.csv", [(1, "cat", "cat"), (2, "dog", "cow")], ("id", "answer", "guess"))
    columns = ("--columns", "prediction=guess", "question_id=id")
    assert unprior.json("score", "both.csv", "both.csv", *columns)["accuracy"] == 50
    assert "--columns prediction=" in unprior.error("score", "both.csv", "both.csv", "--columns", "question_id=id")
    assert "field=column" in unprior.error("score", "both.csv", "both.csv", "--columns", "guess")


def test_more_results_than_annotations_are_passed_over_on_request(unprior, truth):
    write_csv("r.csv", [("07", "Ann"), (1, 2), (7, "x")], ("question_id", "answer"))
    assert "--ignore-extra" in unprior.error("score", "r.csv", truth)
    found = unprior.json("score", "r.csv", truth, "--ignore-extra")
    assert (found["accuracy"], found["passed_over"]) == (100, 1)


def test_what_case_costs_is_said_and_sentences_are_noticed(unprior):
    crowd = [{"question_id": 1, "answers": ["yes"] * 10}, {"question_id": 2, "answers": ["no"] * 9 + ["yes"]}]
    write_json(Path("a.json"), crowd)
    write_json(Path("r.json"), {1: "Yes.", 2: "No"})
    found = unprior.json("score", "r.json", "a.json")
    assert (found["accuracy"], found["accuracy_normalised"], found["lost_to_case"]) == (50, 100, 1)
    assert "--normalise" in unprior.err
    assert unprior.json("score", "r.json", "a.json", "--normalise")["accuracy"] == 100
    write_json(Path("r.json"), dict.fromkeys([1, 2], "Yes, there is a dog."))
    assert unprior.json("score", "r.json", "a.json")["accuracy"] == 0
    assert "2 of 2 predictions are sentences" in unprior.err
    write_csv("r.csv", [(1, "yes"), (2, "")], ("question_id", "answer"))
    assert unprior.json("score", "r.csv", "a.json")["accuracy"] == 50
    assert "1 of 2 predictions are empty" in unprior.err


def test_answers_that_merge_are_named_and_can_be_kept_apart(unprior):
    write_csv("t.csv", [(1, 1, "Grade?", "B+"), (2, 2, "Grade?", "-5"), (3, 3, "Grade?", "A")], HEADER)
    write_json(Path("r.json"), {1: "B-", 2: "5", 3: "a"})
    assert unprior.json("score", "r.json", "t.csv")["accuracy"] == 100
    assert "'B+' = 'B-'" in unprior.err
    assert unprior.json("score", "r.json", "t.csv", "--exact")["accuracy"] == pytest.approx(100 / 3)
