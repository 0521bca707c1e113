"""Added samples: training rows that never change or enter val, test or the priors."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image
from worlds import write_csv

from unprior import Sample, SampleStage, UserError
from unprior.augment.samples.stage import build_samples
from unprior.store.artifacts import Artifact
from unprior.store.corpus import Corpus
from unprior.store.samples import ADDED
from unprior.store.store import Store
from unprior.train import plugins

EXTRA = "--set=questions.extra=extra.csv"
MASKING = """
from unprior import Sample, SampleStage

class Masking(SampleStage):
    inputs = ("features",)
    columns = {"rule": "label"}

    def samples(self):
        first, second = self.corpus.rows("train")[:2]
        yield Sample(parent=first, answer="grey", hidden=[1], columns={"rule": "hide"})
        yield Sample(parent=first, image=self.corpus.questions.image[second], columns={"rule": "move"})
"""


@pytest.fixture
def own_stages():
    """Forget the user's modules afterwards."""
    yield
    for name in ("masking", "negations"):
        sys.modules.pop(name, None)
    plugins.imported_plugins.clear()


@pytest.fixture
def sides(photo_project, unprior):
    return {side: unprior.rows("colours", "--split", side) for side in ("train", "val", "test")}


@pytest.fixture
def with_extra(sides, unprior):
    """`colours` with five rows under `extra`: two on training images, one on val's, and two on test's."""
    images = [sides[side][place]["image"] for side, place in (("train", 0), ("train", 1), ("val", 0), ("test", 0))]
    images.append("photos/" + sides["test"][1]["image"])
    rows = [(number, image, "Is it a quagga?", "nope") for number, image in enumerate(images)]
    rows[1] = (1000, *rows[1][1:])
    write_csv("extra.csv", rows, ("question_id", "image", "question", "answer"))
    return unprior.built("colours.toml", EXTRA)


@pytest.fixture
def with_masking(sides, unprior, own_stages):
    Path("masking.py").write_text(MASKING)
    unprior.json("augment", "colours.toml", "--set=stages.masked=masking:Masking")


def test_extra_rows_on_held_out_images_are_left_out_and_counted_and_the_sides_stay(with_extra, sides, unprior):
    assert "extra" in with_extra and not with_extra & {"questions", "split", "features", "paraphrases"}
    assert "left out 3 of 5 samples: 1 on images of val, 2 on images of test" in unprior.err
    assert [unprior.rows("colours", "--split", side) for side in ("val", "test")] == [sides["val"], sides["test"]]
    added = unprior.rows("colours", "--added")
    assert unprior.rows("colours", "--split=train") == sides["train"] + added
    assert [(row["source"], row["parent"], row["answer"]) for row in added] == [("extra", None, "nope")] * 2
    ids = [row["question_id"] for row in unprior.rows("colours")]
    assert (len(set(ids)), added[1]["question_id"]) == (242, 1000)  # the id 0 is a question's already
    assert unprior.json("ls")["datasets"][0]["added"] == {"extra": 2}
    changes = unprior.json("diff", "colours@1", "colours")
    assert (changes["samples"]["added"], changes["questions"]["examples"], changes["splits"]) == (2, {}, {})


def test_samples_are_shared_and_trained_on_but_are_no_part_of_the_priors(with_extra, unprior):
    write_csv("extra.csv", [(unprior.rows("colours", "--added")[0]["image"], "What color is the car?", "nope")] * 300)
    unprior.json("augment", "colours.toml", EXTRA)
    unprior.json("push", "colours", "shared")
    unprior.json("pull", "colours", "shared", "--store=other")
    assert unprior.rows("colours", "--store=other") == unprior.rows("colours")
    brief = ("--model=q-only", "--set=train.epochs=1")
    added, plain = unprior.json("train", "colours", "--store=other", *brief), unprior.json("train", "colours@1", *brief)
    assert "nope" in json.loads(Path(added["run"], "model.json").read_text())["answers"]
    assert added["metrics"]["test"]["accuracy"] < plain["metrics"]["test"]["accuracy"]
    for floor in ("prior", "inverted_prior", "text_prior"):
        assert added["metrics"][floor] == plain["metrics"][floor]


def test_where_the_sides_share_images_only_a_held_out_question_itself_is_left_out(count_project, unprior):
    write_csv("test.csv", [(image, "How many planes?", 0) for image in range(160)])
    split = ("counts.toml", "--set=split.val=0")
    write_csv("extra.csv", [(3, "how many planes", 0), (3, "How many boats?", 0)])
    unprior.json("augment", *split, EXTRA)
    assert "1 the same as a question of test" in unprior.err
    assert [row["question"] for row in unprior.rows("--added")] == ["How many boats?"]
    write_csv("extra.csv", [(3, "How many boats?", "some")])
    assert "extra.csv" in unprior.error("augment", *split, EXTRA)
    write_csv("extra.csv", [(3, "How many boats?", 1), (999, "How many boats?", 1)])
    assert "added samples of extra: No features for 1 of the images" in unprior.error("augment", *split, EXTRA)
    unprior.json("augment", *split, EXTRA, "--set=features.missing=skip")
    assert "1 on images without features" in unprior.err


def test_a_sample_has_its_parents_columns_only_where_they_hold_for_it(with_masking, sides, unprior):
    hiding, moved = unprior.rows("colours", "--added")
    parent = sides["train"][0]
    assert (hiding["parent"], hiding["source"], hiding["hidden"]) == (parent["question_id"], "masked", [1])
    assert (moved["image"], moved["answer"], moved["rule"]) == (sides["train"][1]["image"], parent["answer"], "move")
    assert f"added by masked, from question {parent['question_id']}" in unprior.text("show", "--added")
    plain = Store().corpus(Store().dataset().stages)
    corpus = plain.with_samples().with_samples()
    assert (len(plain.questions), len(corpus.questions)) == (240, 242)
    np.testing.assert_array_equal(corpus.rows("train"), plain.rows("train"))
    columns = corpus.columns(["paraphrases", "regions"], corpus.rows(ADDED))
    assert columns["paraphrases.paraphrase"].values.tolist() == [parent["paraphrase"]] * 2
    assert (columns["regions.regions"].values == -1).all()


def test_a_sample_with_a_new_text_is_its_own_paraphrase(with_extra):
    corpus = Store().corpus(Store().dataset().stages).with_samples()
    np.testing.assert_array_equal(corpus.reworded(), corpus.rows(ADDED))
    columns = corpus.columns(["paraphrases"], corpus.rows(ADDED))
    assert columns["paraphrases.paraphrase"].values.tolist() == ["Is it a quagga?"] * 2
    assert columns["paraphrases.paraphrases"].values.tolist() == [["Is it a quagga?"]] * 2


def test_every_export_has_the_samples_in_train_unless_told_otherwise(with_masking, sides, unprior):
    count, parent = len(sides["train"]), sides["train"][0]["question_id"]
    for kind in ("vqa", "hdf5", "datasets"):
        assert unprior.json("export", "colours", kind, "--format", kind)["samples"]["train"] == count + 2
    assert unprior.json("export", "colours", "plain", "--no-added")["samples"]["train"] == count
    official = json.loads(Path("vqa/train_questions.json").read_text())["questions"]
    table = pyarrow.parquet.read_table("datasets/data/train.parquet").to_pylist()
    for rows in (official, table):
        described = [(row["source"], row["parent"], row["hidden"], row["rule"]) for row in rows[-3:]]
        assert described == [(None, None, [], None), ("masked", parent, [1], "hide"), ("masked", parent, [], "move")]
    assert len(json.loads(Path("vqa/train_paraphrases.json").read_text())["questions"]) == count
    with h5py.File("hdf5") as file:
        assert file["train/parent"][-3:].tolist() == [-1, parent, parent]
    unprior.json("export", "colours", "llava", "--format=llava", "--photos=photos", "--split=train")
    (record,) = (row for row in json.loads(Path("llava/train.json").read_text()) if "grey" in str(row["conversations"]))
    greyed, photo = Image.open(Path("llava", record["image"])), Image.open(Path("photos", sides["train"][0]["image"]))
    assert greyed.getpixel((4, 10)) == pytest.approx((128, 128, 128), abs=4)
    assert greyed.getpixel((30, 10)) == pytest.approx(photo.getpixel((30, 10)), abs=4)


@pytest.fixture
def build(built_count_project, tmp_path):
    """Run a stage of those samples on the counting dataset, with no recipe. Returns the corpus with them."""
    store = Store(built_count_project / "artifacts")
    corpus = store.corpus(store.dataset("counts").stages)

    def run(samples_of):
        kind = type("Mine", (SampleStage,), {"samples": lambda _: samples_of(corpus)})
        statistics = build_samples("mine", kind, None, corpus, tmp_path / "out", task="count")
        return Corpus({**corpus.artifacts, "mine": Artifact(tmp_path / "out", statistics, kind.declaration())})

    return run


def test_nothing_is_made_from_a_held_out_question(build):
    corpus = build(lambda corpus: [Sample(parent=corpus.rows("test")[0], image="0", question="How many now?")])
    assert corpus.artifacts["mine"].statistics["left_out"] == {"made from a question outside train": 1}
    assert not len(corpus.with_samples().rows(ADDED))


def test_a_stage_may_add_nothing(build):
    assert len(build(lambda _: []).with_samples().questions) == 400


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ({"question": "How many?"}, "it is a dict"),
        (Sample(question="How many?", answer=1), "with no parent, it needs"),
        (Sample(parent=400), "give the row, not the id"),
        (Sample(parent=0, answer=16), "no count from 0 to 15"),
        (Sample(parent=0, answer=True), "neither text nor a whole number"),
        (Sample(parent=0, question=" "), "is no text"),
        (Sample(parent=0, hidden=np.array([True, False])), "by their numbers from 0"),
        (Sample(parent=0, hidden=[5]), "hides region 5"),
        (Sample(parent=0, columns={"rule": "x"}), "it has the columns"),
    ],
)
def test_a_faulty_sample_is_named_with_its_cause(build, sample, cause):
    with pytest.raises(UserError, match=f"Sample 2 of the stage mine .*{cause}"):
        build(lambda _: [Sample(parent=0), sample])


def test_the_example_turns_each_yes_and_no_round(count_project, unprior, root, own_stages):
    shutil.copy(root / "examples" / "negations.py", ".")
    write_csv("train.csv", [(image, "Is there a car?", "yes" if image % 2 else "no") for image in range(30)])
    Path("mine.toml").write_text(
        'extends = "vqa"\nquestions.train = "train.csv"\nstages.negations = "negations:Negations"'
    )
    unprior.json("augment", "mine.toml", "--stage=negations")
    rows = unprior.rows("--split=train")
    questions, samples = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    for question, sample in zip(questions, samples, strict=True):
        assert (sample["parent"], sample["question"]) == (question["question_id"], "Is there no car?")
        assert {question["answer"], sample["answer"]} == {"yes", "no"}
