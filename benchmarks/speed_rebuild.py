"""A rebuild whose stage takes no time, against the import of Prefect, which a small build does without."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measuring import Row, fastest

from unprior.flows.server import NO_REPORTING


def measure(data: Path, work: Path) -> Iterator[Row]:
    (work / "q.csv").write_text("image,question,answer\n" + "".join(f"{image},Why?,no\n" for image in range(100)))
    (work / "r.toml").write_text('extends = "vqa"\nquestions.train = ["q.csv"]')
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"} | NO_REPORTING
    run = partial(subprocess.run, cwd=work, env=environment, check=True, capture_output=True)
    importing, rebuilding = fastest(
        partial(run, [sys.executable, "-c", "from prefect import flow, task; import prefect.flow_engine"]),
        partial(run, [sys.executable, "-m", "unprior", "augment", "r.toml", "--stage=split", "--force"]),
        repeats=2,
    )
    yield Row("a small rebuild", f"{importing:.1f} s", f"{rebuilding:.1f} s", f"{rebuilding / importing:.1f}× the time")
