"""Finished audits, kept in the store so that a report can set them side by side."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from unprior.store.artifacts import Record
from unprior.store.store import Store
from unprior.userio.files import digest, read_json, write_json
from unprior.userio.settings import Table


def _folder(store: Store, stages: Mapping[str, Record]) -> Path:
    return store.root / ".audits" / digest([stages[name].version for name in ("questions", "split") if name in stages])


def save_audit(store: Store, stages: Mapping[str, Record], audit: Table) -> None:
    """It replaces that of the same subject on the same split."""
    with suppress(OSError):  # a read-only store can be audited
        write_json(_folder(store, stages) / f"{digest([audit['subject'], audit['split']])}.json", audit)


def read_audits(store: Store, stages: Mapping[str, Record]) -> list[Table]:
    found = [read_json(path, Table) for path in _folder(store, stages).glob("[!.]*.json")]
    return sorted(found, key=lambda audit: (audit["split"], audit["subject"]))
