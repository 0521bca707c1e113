import json
import shutil
from pathlib import Path

import pytest

from unprior.store.store import Store


@pytest.mark.parametrize("repair", [("augment", "tiny.toml"), ("pull", "tiny", "copy")])
def test_verify_names_each_fault_and_the_versions_count_as_absent_until_repaired(project, unprior, repair):
    shutil.copytree("artifacts", "copy")
    assert "All 8 artifacts are whole" in unprior.text("verify")
    flipped = next(Path("artifacts/features").glob("*/features.h5"))
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"?")
    removed = sorted(filter(Path.is_file, Path("artifacts/paraphrases").rglob("c/0")))[:2]
    for path in removed:
        path.unlink()
    (garbled := next(Path("artifacts/regions").glob("*/manifest.json"))).write_text("{")
    faults = json.loads(unprior.ending(1, "verify", "tiny", "--json"))["faults"]
    assert sorted(fault.split()[0] for fault in faults) == sorted(map(str, [flipped, *removed, garbled]))
    assert "wrong checksum" in unprior.error("train", "tiny", "--method", "plain")
    unprior.json(*repair)
    assert unprior.json("verify")["faults"] == []
    assert Store().dataset().differences(Store("copy").dataset()) == []


def test_augment_rewrites_a_damaged_dataset_file_or_key(project, unprior):
    for path in (Path("artifacts/datasets/tiny.json"), next(Path("artifacts/keys/split").rglob("*.json"))):
        path.write_text("")
    assert "tiny.json is damaged" in unprior.ending(1, "verify")
    assert "tiny.json is damaged" in unprior.error("gc", "--delete")
    assert unprior.built("tiny.toml") == {"split"}


def test_gc_keeps_what_a_dataset_an_earlier_state_or_a_run_uses(count_project, unprior):
    def unused(*arguments):
        return [one["path"] for one in unprior.json("gc", *arguments)["unused"]]

    unprior.json("augment", "counts.toml", "--name", "brief", "--set", "split.val=0.3")
    expected = [f"split/{Store().dataset().stages['split'].version}"]
    unprior.json("train", "--out", "far/run")
    unprior.json("augment", "counts.toml", "--name", "brief")
    assert unused() == []
    shutil.rmtree("artifacts/datasets/history")
    assert unused() == []
    Path("far").rename("moved")
    assert (unused("--runs", "moved"), unused()) == ([], expected)
    assert "Nothing was deleted" in unprior.text("gc")
    (stranger := Path("artifacts/notes/0123456789abcdef")).mkdir(parents=True)
    with Store().in_use():
        assert "Another command" in unprior.error("gc", "--delete")
    assert Path("artifacts", expected[0]).exists()
    assert (unused("--delete"), unused()) == (expected, [])
    assert (unprior.json("verify"), stranger.exists()) == (
        {"artifacts": len(Store().dataset().stages), "faults": []},
        True,
    )
