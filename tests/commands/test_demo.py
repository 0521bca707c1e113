import json
from pathlib import Path

import psutil
import pytest

from unprior.demo import training
from unprior.store.runs import last_run
from unprior.store.store import Store

pytestmark = pytest.mark.usefixtures("project")
TRAININGS = (("san", "plain"), ("updn", "plain"))


@pytest.fixture
def trained_here(monkeypatch):
    """The models that this process trains, on a machine with two cores."""
    from unprior.train import runs

    models, real = [], runs._train
    monkeypatch.setattr(training, "cores", lambda: 2)
    monkeypatch.setattr(runs, "_train", lambda *given: (models.append(given[1].model), real(*given)))
    return models


def test_two_processes_give_the_runs_of_one(trained_here, monkeypatch):
    shared = training.train_all(Store(), "tiny", TRAININGS)
    assert trained_here == ["updn"]
    assert last_run().resolve() == Path(shared[-1]["run"]).resolve()
    Path("runs").rename("shared")
    monkeypatch.setattr(training, "cores", lambda: 1)
    assert json.dumps(training.train_all(Store(), "tiny", TRAININGS)) == json.dumps(shared)
    assert trained_here == ["updn", "san", "updn"]


def test_what_the_second_process_fails_at_is_done_in_the_first(trained_here, monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    assert [run["model"] for run in training.train_all(Store(), "tiny", TRAININGS)] == ["san", "updn"]
    assert trained_here == ["updn", "san"]


def test_the_second_process_ends_with_the_first(trained_here, monkeypatch):
    before, others = psutil.Process().children(), []

    def interrupted(*_, **__):
        others.extend(set(psutil.Process().children()) - set(before))
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        training.train_all(Store(), "tiny", TRAININGS)
    (other,) = others
    other.wait(timeout=1)
    assert not list(Path().glob("runs/*/*/metrics.json"))
