import json
from pathlib import Path

import pytest

from unprior.demo import count


@pytest.mark.slow
def test_the_demo_audits_its_dataset_and_each_run_and_its_page_has_them(unprior, empty_folder, monkeypatch):
    monkeypatch.setattr(count, "SCENES", {"train": 120, "test": 40})
    small = ("demo", "count", "--set=train.epochs=1", "--set=train.encoder=gru", "--set=train.hidden=8")
    result = unprior.json(*small)
    assert result["audit"]["rules"] is not None
    page = Path(result["report"]).read_text()
    for run in result["runs"]:
        assert run["audit"]["accuracy"] == pytest.approx(run["metrics"]["test"]["accuracy"])
        assert run["audit"]["verdict"].partition(":")[0] in page
    last = result["runs"][-1]
    assert json.loads(Path(last["run"], "metrics.json").read_text()) == last["metrics"]
    (row,) = (line for line in unprior.text(*small).splitlines() if line.startswith("scn, plain"))
    assert f"{last['audit']['swapped']:.2f}" in row
