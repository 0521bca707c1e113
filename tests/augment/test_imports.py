import json
from pathlib import Path

import numpy as np
import pytest
from worlds import write_csv, write_json

pytestmark = pytest.mark.usefixtures("project")
FILES = ("--set", "paraphrases.file=p.json", "--set", "regions.file=r.npy")


@pytest.fixture
def released(project, unprior):
    """The authors' two layouts, with the rows that the stages made."""
    rows = [row for row in unprior.rows("tiny") if row["split"] != "test"]
    texts = [[row["paraphrase"], "other"] if index % 2 else row["paraphrase"] for index, row in enumerate(rows)]
    records = [{"question_id": row["question_id"], "question": text} for row, text in zip(rows, texts, strict=True)]
    write_json(Path("p.json"), [*records, {"question_id": -1, "question": "Of another split?"}])
    np.save("r.npy", {np.int64(row["question_id"]): np.array(row["regions"]) for row in rows})
    return rows


def test_imported_files_take_the_place_of_the_stages_and_train_alike(unprior, released):
    expected = unprior.json("train", "tiny")["metrics"]
    assert unprior.built("tiny.toml", *FILES, "--store", "new") == {
        *("questions", "split", "features", "vectors"),
        "paraphrases",
        "regions",
    }
    assert unprior.json("train", "--store", "new")["metrics"] == expected
    assert {row["route"] for row in unprior.rows("--store", "new", "--split", "val")} == {"imported", "unchanged"}
    assert "route       imported" in unprior.text("show", "--store", "new")
    unprior.json("report", "tiny", "--store", "new")


def test_ones_own_tables_give_the_same_versions(unprior, released):
    def versions(*arguments):
        return [stage["version"] for stage in unprior.json("augment", "tiny.toml", *arguments)["stages"].values()]

    rows = [(row["question_id"], row["question"], row["paraphrase"], json.dumps(row["regions"])) for row in released]
    write_csv("own.csv", rows, ("Question ID", "question", "paraphrase", "regions"))
    write_json(Path("r.json"), {row["question_id"]: row["regions"] for row in released})
    for regions in ("own.csv", "r.json"):
        assert versions("--set", "paraphrases.file=own.csv", "--set", f"regions.file={regions}") == versions(*FILES)


@pytest.mark.parametrize(
    ("ranking", "message"),
    [
        (None, "lacks 1 of the 195"),
        ([0, 5], "region 5 is out of range"),
        ([1, 1], "twice"),
        ([-1], "out of range"),
        ([0.5], "whole numbers"),
    ],
)
def test_coverage_and_range_are_checked(unprior, released, ranking, message):
    rankings = {row["question_id"]: row["regions"] for row in released[1:]}
    np.save("r.npy", rankings | ({released[0]["question_id"]: ranking} if ranking else {}))
    assert message in unprior.error("augment", "tiny.toml", *FILES)
    assert str(released[0]["question_id"]) in unprior.err


def test_paraphrases_must_cover_train_and_val_once(unprior, released):
    records = json.loads(Path("p.json").read_text())
    write_json(Path("p.json"), records[2:])
    assert "lacks 2 of the 195" in unprior.error("augment", "tiny.toml", *FILES)
    write_json(Path("p.json"), records + records[:1])
    assert "p.json, record 197" in unprior.error("augment", "tiny.toml", *FILES)
