"""Released functions that have no successor of the same shape still work, called as their releases allowed."""

import json
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from PIL import Image
from worlds import build_vlm

from unprior import UserError, audit
from unprior.augment.hub import ModelFiles
from unprior.augment.paraphrases.choice import Paraphrase
from unprior.eval.scoring import scorer_for
from unprior.report.frames import Photos
from unprior.store.columns import KINDS, Column
from unprior.store.images import image_id
from unprior.store.store import Store
from unprior.store.tables import read_table, texts
from unprior.userio.archives import Member

ROWS = [
    {"question": "Is it red?", "image": "a.jpg", "answer": "no"},
    {"question": "Who?", "image": "b.jpg", "answer": "me"},
]


def old(name):
    return resolve_name(f"unprior.{name}")


def corpus_of(name):
    store = Store()
    return store.corpus(store.dataset(name).stages, False)


def folders(*names):
    for name in names:
        Path(name).mkdir()
    return list(map(Path, names))


def test_each_format_has_its_reader_of_rows(empty_folder):
    import datasets
    import openpyxl

    cells = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
    Path("t.csv").write_text("".join(",".join(row) + "\n" for row in cells))
    Path("t.json").write_text(json.dumps(ROWS))
    Path("t.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    book = openpyxl.Workbook()
    for row in cells:
        book.active.append(row)
    book.save("t.xlsx")
    features = dict.fromkeys(ROWS[0], datasets.Value("string"))
    assert old("export.with_photos:write_parquet")(Path("t.parquet"), features, ROWS) == 2
    for reader, file in [
        ("augment.readers.tables:csv_rows", "t.csv"),
        ("augment.readers.tables:json_lines_rows", "t.jsonl"),
        ("augment.readers.tables:parquet_rows", "t.parquet"),
        ("userio.tables:json_rows", "t.json"),
        ("userio.sheets:excel_rows", "t.xlsx"),
    ]:
        rows = old(reader)(Member(Path(file)), old("augment.readers.tables:Columns")({}))
        assert [fields for _, fields in rows] == ROWS, reader
    truth = old("augment.questions.table:read_truth")(Path("t.csv"), None, 15, {}, "utf-8")
    assert (truth.task, truth.columns) == ("vqa", {"answer"})
    assert truth.questions.answer[truth.order.argsort()].tolist() == ["no", "me"]


def test_a_cell_gives_its_picture_and_that_a_name():
    assert old("augment.questions.cells:as_picture")([{"path": "a.png", "bytes": b"x"}]) == ("a.png", b"x")
    assert old("augment.questions.cells:image_name")({"image": b"x"}) == "sha-2d711642b726b044"
    with pytest.raises(ValueError, match="2 images"):
        old("augment.questions.cells:as_picture")(["a.png", "b.png"])


def test_the_extent_of_the_boxes_stands_for_a_size_that_is_not_given():
    raw = old("augment.layouts.base:Raw")("a", np.ones((2, 3)), np.array([[0, 0, 9.5, 4], [1, 1, 3, 7]]))
    image = old("augment.feature_shards:checked")(raw, image_id("a"), "row 1")
    assert (image.regions.size, image.is_size_guessed, image.regions.features.dtype) == ((10, 7), True, np.float16)


def test_the_forms_of_a_verb_and_the_rarest_usual_answer():
    same_verb = old("augment.paraphrasing.english:same_verb")
    assert same_verb("rides", "riding")
    assert not same_verb("rides", "ridden")
    answers = ["yes"] * 90 + ["no"] * 9 + ["maybe"]
    assert old("eval.prior:rarest_usual")(["is"] * 100, answers) == {"is": "no"}


def test_scores_are_compared_with_intervals_around_their_true_differences():
    images, kinds = np.arange(400), np.array(["number", "other"] * 200)
    ours, theirs = (images % 4 > 0).astype(float), (images % 2).astype(float)
    comparison = old("eval.comparison:compare_scores")(ours[None], theirs[None], images, kinds)
    assert (comparison.difference, comparison.by_answer_type) == (25, {"number": 50, "other": 0})
    margin = 196 * (0.25 * 0.75 / 400) ** 0.5
    assert comparison.interval == pytest.approx((25 - margin, 25 + margin), abs=0.5)
    even = np.where(images % 2, np.nan, ours)
    measures = old("eval.audit.intervals:Resampled")({"ours": ours, "theirs": theirs, "even": even}, images)
    assert measures.of("ours", less="theirs") == (25, *comparison.interval)
    assert (measures.of("even").mean, measures.of("ours", less="even").mean, measures.of("absent")) == (50, 25, None)


def test_texts_and_words_are_encoded_with_any_function(photo_project):
    def encode(batch):
        return np.array([[len(text), text.count("a")] for text in batch], dtype=np.float32)

    questions = corpus_of("colours").questions
    old("augment.sentences:build_sentences")(questions, encode, *folders("sentences", "shards"))
    assert read_table(Path("sentences"))["vector"].tolist() == encode(questions.question.tolist()).tolist()
    old("augment.text.words:build_word_vectors")(questions, lambda: encode, *folders("words", "more"))
    table = read_table(Path("words"))
    assert {"what", "color", "red"} <= set(table["word"].tolist())
    assert np.sqrt((table["vector"].astype(float) ** 2).mean(axis=1)) == pytest.approx(0.4, abs=0.01)


def test_paraphrases_are_imported_or_chosen_into_a_table(photo_project):
    corpus = corpus_of("colours")
    imported, chosen, shards = folders("imported", "chosen", "shards")
    statistics = old("augment.imports:import_paraphrases")(Path("made.csv"), corpus.questions, corpus.split, imported)
    assert statistics["routes"] == {"imported": 180, "unchanged": 0}
    assert all(text.startswith("Which") for text in read_table(imported)["paraphrase"])

    def paraphraser(candidates):
        return {text: Paraphrase(offers["de"][0], "de", 0.9) for text, offers in candidates.items()}, Counter()

    first, second = old("augment.translations:training_texts")(corpus.questions, corpus.split)
    build = old("augment.paraphrases:build_paraphrases")
    build(corpus.questions, corpus.split, {first: {"de": ["Its colour?"]}}, paraphraser, chosen, shards)
    assert set(read_table(chosen)["paraphrase"].tolist()) == {"Its colour?", second}


def test_regions_are_ranked_as_the_stage_ranks_them(project):
    artifacts, settings = corpus_of("tiny").artifacts, old("augment.regions:RegionSettings")()
    inputs = {name: artifacts[name] for name in ("questions", "split", "features", "teacher")}
    old("augment.regions:build_regions")(inputs, False, settings, *folders("out", "shards"))
    assert np.array_equal(read_table(Path("out"))["regions"], read_table(artifacts["regions"].path)["regions"])


def test_an_audit_step_by_step_gives_the_figures_of_the_command(photo_project):
    def looks(photos, questions):
        return ["red" if photo.getpixel((0, 0))[0] > 150 else "blue" for photo in photos]

    corpus, cache = corpus_of("colours"), Path("cache")
    probes = old("eval.audit.probes:draw_probes")(corpus, "test")
    photos = old("auditing.models:photos_for")(corpus, probes, [Path("photos")], cache)
    answers = old("auditing.models:ask_model")(looks, corpus, probes, photos, cache, "cpu", False)
    stepwise = old("eval.audit.model:audit_model")(corpus, probes, answers, lambda asked: scorer_for(asked, "vqa"))
    whole = audit(dataset="colours", model=looks, photos=["photos"])
    assert stepwise["accuracy"] == 100
    for measure in ("blind", "swapped", "follows", "consistency", "verdict"):
        assert stepwise[measure] == whole[measure]

    store = Store()
    stages = store.dataset("colours").stages
    frames = Photos(store, [Path("photos")]).frames(stages)
    (section,) = old("report.audit_section:audit_sections")(store, [("colours", stages), ("again", stages)], frames)
    assert (section["name"], section["audits"][0]["verdict"]) == ("colours", whole["verdict"])


def test_the_arrays_of_a_column_of_text_become_texts():
    column = Column(KINDS["text"], texts(["red car"]))
    arrays = old("train.examples:column_arrays")({"mine.text": column}, ["<pad>", "<unk>", "car", "red"])
    tensors = {key: array if array.dtype == object else torch.from_numpy(array) for key, array in arrays.items()}
    (batch,) = old("train.examples:batched")(tensors, ["mine.text"]).values()
    assert (batch.text, batch.tokens[0, :2].tolist()) == (["red car"], [3, 2])


@pytest.mark.slow
def test_a_pretrained_model_is_a_function_of_photos_and_questions(tmp_path):
    build_vlm(tmp_path)
    model = old("auditing.pretrained:Pretrained")(ModelFiles.named(str(tmp_path)), "cpu")
    first, second = model([Image.new("RGB", (40, 20), "red")] * 2, ["What color"] * 2)
    assert isinstance(first, str)
    assert first == second


@pytest.mark.slow
def test_trainings_run_in_turn_and_the_plain_one_is_the_baseline(photo_project):
    runs = old("demo.training:train_all")(Store(), "colours", [("q-only", "plain"), ("updn", "plain")])
    groups = {run["model"]: [Path(run["run"])] for run in runs}
    assert old("eval.comparison:baseline_of")(groups) == "updn"
    assert old("eval.comparison:baseline_of")({"none": []}) is None
    header, blind, plain = old("eval.comparison:with_differences")([[""], ["q-only"], ["updn"]], Store(), groups)
    assert (header[1], blind[1], plain[1]) == ("against", "updn", "-")


@pytest.mark.slow
def test_a_sweeps_trial_trains_and_its_trials_make_a_table(photo_project):
    Path("two.toml").write_text('seeds = [0]\nrows = [{ method = "plain", epochs = 1 }]\n')
    sweep = old("flows.sweep:load_sweep")("two.toml")
    (trial,) = old("flows.sweeping:run_sweep")(sweep, Store())
    _, *rows = old("flows.trials:sweep_table")(sweep, [trial], trial.dataset, Store())
    assert trial.row in [row[0] for row in rows]
    trial.run, here = "again", Path.cwd()
    outcome = old("flows.sweeping:attempt")(7, old("flows.sweeping:train_trial"), trial, Store().root, here, here)
    assert outcome == (7, None)
    assert old("store.runs:read_metrics")(Path("again"))["test"] == trial.metrics["test"]


@pytest.mark.slow
def test_a_sweeps_calls_run_as_tasks_of_a_flow(users_prefect):
    from prefect.runtime import flow_run, task_run

    from unprior.flows.server import prefect_api

    seen = []
    with prefect_api():
        old("flows.flow:run_sweep_flow")(
            "mine", lambda task: task("one", lambda: seen.append((flow_run.name, task_run.name)))
        )
    assert seen == [("mine", "one")]


@pytest.mark.parametrize(
    "name",
    [
        "augment.feature_shards:Shard",
        "augment.features.shards:join_shards",
        "train.replay:Replayed",
        "eval.audit.verdict:verdict",
        "eval.audit.rules:Rule",
    ],
)
def test_a_piece_of_a_mechanism_that_is_gone_names_what_replaces_it(name):
    with pytest.raises(UserError, match=r"no longer has\. Use "):
        old(name)("anything")
