"""What a page shows of the audits on one split."""

from collections.abc import Mapping, Sequence
from typing import Any

from unprior.auditing.printing import side_by_side
from unprior.report.frames import Frames
from unprior.store.artifacts import Record
from unprior.store.audits import read_audits
from unprior.store.store import Store
from unprior.userio.files import digest


def audit_sections(
    store: Store, named: Sequence[tuple[str, Mapping[str, Record]]], frames: Frames
) -> list[dict[str, Any]]:
    """`named` holds the stages of the page's datasets and runs, each under its dataset's name."""
    sections: dict[str, dict[str, Any]] = {}
    for name, stages in named:
        if (audits := read_audits(store, stages)) and (key := digest(audits)) not in sections:
            for example in (example for audit in audits for example in audit["examples"]):
                example["frame"] = frames.photo(example["image"])
            sections[key] = {"name": name, "table": side_by_side(audits), "audits": audits}
    return list(sections.values())
