"""One flipped bit, in any stored file."""

import json
import random
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from unprior import cli
from unprior.store import store as stores
from unprior.train import loop

pytestmark = pytest.mark.usefixtures("project")


def flip(path, place, bit=0):
    content = bytearray(path.read_bytes())
    content[place] ^= 1 << bit
    path.write_bytes(content)


@pytest.mark.slow
def test_a_flip_in_any_file_changes_nothing_or_is_named_with_verify(unprior, capsys):
    unprior.json("train", "--out", "run")
    readers = {
        "artifacts": ("export", "tiny", "out", "--format", "hdf5"),
        "artifacts/vectors": ("train", "tiny", "--out", "run"),
        "artifacts/translations": ("push", "tiny", "remote"),
        "artifacts/teacher": ("push", "tiny", "remote"),
        "run": ("report", "run"),
    }
    chance, tried = random.Random(0), 0
    for path in sorted(one for folder in ("artifacts", "run") for one in Path(folder).rglob("*")):
        is_read = path.name not in ("results_test.json", "resume.safetensors") and path.parts[1] not in (
            "keys",
            "datasets",
        )
        if path.is_file() and path.stat().st_size and is_read and not any(part.startswith(".") for part in path.parts):
            whole, command = path.read_bytes(), readers.get("/".join(path.parts[:2]), readers[path.parts[0]])
            flip(path, chance.randrange(min(len(whole), chance.choice([600, len(whole)]))), chance.randrange(8))
            status, err = (
                cli.run([*command[:2], *(f"{one}{tried}" if one in ("out", "remote") else one for one in command[2:])]),
                capsys.readouterr().err,
            )
            if path.name == "manifest.json" and not status:
                assert json.loads(path.read_bytes())["files"] == json.loads(whole)["files"]  # only its remarks changed
            else:
                assert status == 2 and (path.name in err or str(path.parent) in err), (path, err)
                assert "verify" in err or "Upgrade" in err, (path, err)
            path.write_bytes(whole)
            for mark in Path("artifacts").glob("*/.*.damaged"):
                mark.unlink()
            tried += 1
    assert tried > 70


@pytest.mark.slow
def test_a_flip_in_a_name_or_a_key_gives_no_traceback(unprior, capsys):
    chance, statuses = random.Random(0), set()
    for path in [*Path("artifacts/datasets").glob("*"), *sorted(Path("artifacts/keys").rglob("*.json"))] * 4:
        whole = path.read_bytes()
        flip(path, chance.randrange(len(whole)), chance.randrange(8))
        statuses |= {cli.run(command.split()) for command in ("ls", "show --limit 1", "augment tiny.toml --dry-run")}
        path.write_bytes(whole)
    assert statuses == {0, 2}


def test_large_features_are_checked_before_training_and_their_broken_layout_is_named(unprior, monkeypatch):
    monkeypatch.setattr(stores, "_CHECKED_ON_OPENING", 0)
    run, path = unprior.json("train")["run"], next(Path("artifacts/features").glob("*/features.h5"))
    flip(path, 0)
    assert "features.h5 is damaged" in unprior.error("ask", run, 3, "Why?") and "verify" in unprior.err
    flip(path, 0)
    flip(path, 5000)
    assert "features.h5 has the wrong checksum" in unprior.error("train", "--seed", 1)
    assert unprior.built("tiny.toml") == {"features"}


@pytest.mark.parametrize("damaged", ["run/weights.safetensors", "run/run.json"])
def test_verify_retires_a_run_that_is_damaged_and_it_is_trained_anew(unprior, damaged):
    metrics = unprior.json("train", "--out", "run")["metrics"]
    blind = unprior.json("train", "--model", "q-only")["run"]
    flip(next(Path().glob(damaged)), -3)
    faults = unprior.ending(1, "verify")
    assert ("run is retired" in faults, blind in faults) == (True, False)
    unprior.error("eval", "run")
    assert unprior.json("train", "--out", "run")["metrics"] == metrics and "epoch 1/4" in unprior.err
    assert unprior.json("verify")["faults"] == [] and list(Path("run").glob(".retired-*/weights.safetensors"))
    unprior.json("report", "run")


def test_verify_keeps_a_run_whose_input_rots_after_training_and_takes_back_one_that_is_whole_again(unprior):
    metrics = unprior.json("train", "--out", "run")["metrics"]
    flip(next(Path("artifacts/features").glob("*/features.h5")), -3)
    assert "retired" not in unprior.ending(1, "verify")
    assert unprior.json("eval", "run") == metrics["test"]
    unprior.json("augment", "tiny.toml")
    flip(Path("run/weights.safetensors"), -3)
    assert "run is retired" in unprior.ending(1, "verify", "tiny@1")
    flip(Path("run/weights.safetensors"), -3)
    assert unprior.json("verify")["faults"] == []
    assert unprior.json("train", "--out", "run")["metrics"] == metrics and "already trained" in unprior.err


def test_a_damaged_checkpoint_is_not_resumed(unprior, monkeypatch):
    real = loop.train_epoch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "train_epoch", lambda *given: 1 / 0 if given[2] == 2 else real(*given))
        unprior.json("train", "--out", "run")
    tensors = load_file("run/resume.safetensors")
    tensors["current/model.question.0.weight"][0, 0] += 1
    save_file(tensors, "run/resume.safetensors")
    assert "resume.safetensors is damaged" in unprior.error("train", "--out", "run")
