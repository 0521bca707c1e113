import json
import runpy
import sys
from collections import Counter
from pathlib import Path

import datasets
import pytest
import yaml
from PIL import Image
from worlds import build_vlm

pytestmark = pytest.mark.usefixtures("photo_project")


@pytest.fixture
def exported(unprior):
    def export(kind):
        return unprior.json("export", "colours", "out", "--format", kind, "--photos", "photos")["samples"]

    return export


def test_trl_gets_the_positives_of_train_alone_and_the_example_trains_on_them(
    unprior, exported, root, monkeypatch, capsys
):
    counts, train = exported("trl"), len(unprior.rows("colours", "--split=train"))
    loaded = datasets.load_dataset("out", cache_dir="cache")
    assert Counter(loaded["train"]["kind"]) == dict.fromkeys(["original", "positive question", "positive image"], train)
    assert (set(loaded["test"]["kind"]), counts["train"], len(loaded["validation"])) == (
        {"original"},
        3 * train,
        180 - train,
    )
    original, reworded, masked = loaded["train"].select(range(3))
    assert reworded["prompt"][0]["content"][1]["text"].startswith("Which color")
    assert original["completion"] == reworded["completion"] == masked["completion"]
    (photo,), (greyed,) = original["images"], masked["images"]
    assert greyed.getpixel((4, 10)) == pytest.approx(photo.getpixel((4, 10)), abs=4)
    assert greyed.getpixel((30, 10)) == pytest.approx((128, 128, 128), abs=4)

    monkeypatch.setattr(
        sys, "argv", ["", "colours", "photos", f"--model={build_vlm(Path('vlm'))}", "--steps=1", "--limit=2"]
    )
    runpy.run_path(str(root / "examples" / "finetune_vlm.py"), run_name="__main__")
    assert capsys.readouterr().out.count("with another image") == 2
    assert Path("finetuned/model/model.safetensors").read_bytes() != Path("vlm/model.safetensors").read_bytes()


def test_preferences_reject_the_priors_answer_and_trl_takes_a_step(exported):
    from trl import DPOConfig, DPOTrainer

    assert exported("trl-preference")["test"] == 50
    rows = datasets.load_dataset("out", split="train", cache_dir="cache")
    texts = {tuple(row[name][0]["content"][-1]["text"] for name in ("prompt", "chosen", "rejected")) for row in rows}
    assert texts == {("What color is the car?", "blue", "red"), ("What color is the bird?", "red", "blue")}
    options = DPOConfig("dpo", max_steps=1, max_length=None, report_to="none", use_cpu=True, bf16=False)
    result = DPOTrainer(str(build_vlm(Path("vlm"))), args=options, train_dataset=rows).train()
    assert result.training_loss == pytest.approx(0.693, abs=0.01)  # log 2, while the model is still its reference


def test_llava_has_each_image_beside_it(exported):
    counts = exported("llava")
    records = json.loads(Path("out/train.json").read_text())
    assert len({one["id"] for one in records}) == counts["train"]
    assert {Image.open(f"out/{one['image']}").size for one in records} == {(40, 20)}
    assert [turn["value"] for turn in json.loads(Path("out/test.json").read_text())[0]["conversations"]] == [
        "<image>\nWhat color is the car?",
        "red",
    ]


def test_the_lmms_eval_task_opens_and_its_log_scores(unprior, exported):
    assert exported("lmms-eval") == {"test": 60}
    task = yaml.load(Path("out/colours_test.yaml").read_text(), yaml.BaseLoader)
    rows = datasets.load_dataset(task["dataset_path"], **task["dataset_kwargs"], cache_dir="cache")[task["test_split"]]
    assert (rows[0]["image"].size, len({one["answer_id"] for one in rows[0]["answers"]})) == ((40, 20), 4)
    log = [{"doc_id": place, "input": row["prompt"], "filtered_resps": row["answer"]} for place, row in enumerate(rows)]
    Path("log.jsonl").write_text("\n".join(map(json.dumps, log)))
    assert unprior.json("score", "log.jsonl", "colours")["accuracy"] == 100


def test_missing_photos_leave_nothing_behind(unprior):
    assert "--photos" in unprior.error("export", "colours", "out", "--format=trl")
    Path("photos/7.png").unlink()
    assert "7.png" in unprior.error("export", "colours", "out", "--format=llava", "--photos=photos")
    assert not list(Path().glob("*out*"))
