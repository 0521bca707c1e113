"""Real processes, stopped midway, side by side, and without room or the right to write."""

import ctypes
import json
import os
import resource
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from servers import finished, running, serving, wait_for

from unprior.store.store import Store

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.slow]
SIGNALS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT]


def stop(process, number):
    process.send_signal(number)
    _, err = process.communicate(timeout=120)
    assert "Traceback" not in err
    assert process.returncode == (-number if number == signal.SIGKILL else 130), err


def assert_whole_and_free(unprior, store):
    assert unprior.json("verify", "--store", store)["faults"] == []
    with Store(store).alone():
        pass


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_augment_leaves_no_server_and_finishes_with_the_same_result(unprior, prefect_cache, number, request):
    environment = dict(os.environ)
    if number == signal.SIGTERM:
        request.getfixturevalue("prefect_server")  # it leaves a migrated database, which shortens the next start
        shutil.copytree(prefect_cache, Store().cache, dirs_exist_ok=True)
        environment["UNPRIOR_PREFECT"] = "always"
    arguments = ("augment", "tiny.toml", "--set", "teacher.epochs=15")
    unprior.json("push", "tiny", "whole")
    with running("unprior", *arguments, env=environment) as process:
        wait_for(lambda: list(Path("artifacts/.work").glob("teacher-*/shards/epochs.jsonl")), process)
        children = psutil.Process(process.pid).children()
        stop(process, number)
    assert len(children) == (number == signal.SIGTERM)
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), seconds=30)
    assert_whole_and_free(unprior, "artifacts")
    assert unprior.built(*arguments[1:]) == {"teacher", "regions"}
    assert "Resuming after epoch" in unprior.err
    unprior.json(*arguments, "--store", "whole")
    assert Store().dataset().differences(Store("whole").dataset()) == []


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_training_finishes_with_the_same_result(unprior, number):
    arguments = ("train", "--set", "train.epochs=10", "--set", "train.device=cpu", "--out")
    with running("unprior", *arguments, "resumed", env=os.environ) as process:
        wait_for(Path("resumed/epochs.jsonl").exists, process)
        process.send_signal(signal.SIGSTOP)
        assert "Another command" in unprior.error(*arguments, "resumed")
        assert "Another command" in unprior.error("gc", "--delete")
        process.send_signal(signal.SIGCONT)
        stop(process, number)
    for out in ("whole", "resumed"):
        unprior.json(*arguments, out)
    assert "Resuming after epoch" in unprior.err
    assert {path.name: path.read_bytes() for path in Path("resumed").iterdir()} == {
        path.name: path.read_bytes() for path in Path("whole").iterdir()
    }


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_pull_shows_no_name_and_finishes(unprior, number):
    with serving("artifacts") as server:
        arguments, server.stall = ("pull", "tiny", server.url, "--store", "other"), "weights.safetensors"
        with running("unprior", *arguments) as process:
            wait_for(server.stalled.is_set, process)
            stop(process, number)
        assert Store("other").dataset_names() == []
        assert_whole_and_free(unprior, "other")
        server.stall = None
        assert [stage for stage, status in unprior.json(*arguments)["stages"].items() if status == "copied"] == [
            "teacher",
            "regions",
        ]
    assert Store("other").dataset() == Store().dataset()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_stopped_push_shows_no_name_and_finishes(unprior, bucket, number):
    with running("unprior", "push", "tiny", *bucket.arguments) as process:
        wait_for(lambda: any(name.startswith("split/") for name in bucket.names()), process)
        stop(process, number)
    assert "has no dataset" in unprior.error("pull", "tiny", *bucket.arguments, "--store", "other")
    assert unprior.json("push", "tiny", *bucket.arguments)["stages"]["questions"] == "present"
    unprior.json("pull", "tiny", *bucket.arguments, "--store", "other")
    assert Store("other").dataset() == Store().dataset()


def test_two_augments_on_one_store_build_each_stage_once():
    with ExitStack() as stack:
        both = [
            stack.enter_context(running("unprior", "augment", "tiny.toml", "--stage=teacher", "--store=new", "--json"))
            for _ in range(2)
        ]
        first, second = (json.loads(finished(process))["stages"] for process in both)
    for name in first:
        assert {first[name]["status"], second[name]["status"]} == {"built", "cached"}
        assert first[name]["version"] == second[name]["version"]


def test_a_read_only_store_trains():
    def without_privilege():
        """Root ignores permissions unless it gives up that right (PR_CAPBSET_DROP, CAP_DAC_OVERRIDE)."""
        ctypes.CDLL(None).prctl(24, 1)

    paths = [Path("artifacts"), *Path("artifacts").rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        for command in (("train",), ("eval",), ("augment", "tiny.toml"), ("verify",), ("push", "shared")):
            with running("unprior", *command, preexec_fn=without_privilege) as process:
                finished(process)
        assert {Path("artifacts"), *Path("artifacts").rglob("*")} == set(paths)
    finally:
        for path in paths:
            path.chmod(0o755)


@pytest.mark.parametrize(
    "command", ["augment tiny.toml --stage features --force", "train --out run", "pull tiny artifacts --store other"]
)
def test_a_full_disk_gives_a_clear_message_and_leaves_earlier_artifacts_whole(unprior, command):
    """A limit on the size of files makes the same writes fail as a full disk does."""
    with running(
        "unprior", *command.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (14_000,) * 2)
    ) as process:
        _, err = process.communicate()
    assert (process.returncode, "The disk is full" in err, "Traceback" in err) == (2, True, False), err
    assert_whole_and_free(unprior, "artifacts")
    unprior.json(*command.split())
