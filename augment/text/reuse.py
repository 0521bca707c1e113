"""Finding the vectors that a store already holds."""

from collections.abc import Iterable
from pathlib import Path

from unprior.store.stage_names import PARAPHRASES
from unprior.store.store import Store


def carried_tables(store: Store, stage: str, artifacts: Iterable[Path]) -> list[Path]:
    """List the tables of vectors that paraphrases carry, where they were built on one of those artifacts of `stage`."""
    versions = {folder.name for folder in artifacts}
    tables = [
        store.folder(record) / stage
        for record in store.records(PARAPHRASES)
        if record.origin.inputs.get(stage) in versions and store.has(record)
    ]
    return [table for table in dict.fromkeys(tables) if table.is_dir()]
