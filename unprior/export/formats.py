"""Choosing a format's writer, and making its output appear whole."""

import tempfile
from pathlib import Path
from pkgutil import resolve_name

from unprior.export.samples import split_columns
from unprior.store.datasets import Dataset
from unprior.store.questions import SPLITS
from unprior.store.store import Store
from unprior.userio.errors import UserError
from unprior.userio.progress import progress

WRITERS = {"vqa": "official:write", "hdf5": "hdf5:write", "datasets": "hugging_face:write"}


def export(store: Store, dataset: Dataset, out: Path, kind: str, negatives_seed: int | None = None) -> dict[str, int]:
    """Returns how many questions each split has. With a seed, the negatives are drawn and written too."""
    if out.exists() and (kind == "hdf5" or not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists. Remove it, or choose another name.")
    stages = ["questions", "split", *dataset.listed]
    stages += ["features"] * (kind == "hdf5" and "features" in dataset.stages)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with store.in_use(), progress("export", len(SPLITS) + 1) as advance:
        records = dataset.require(dataset.with_coverage(stages), "export")
        corpus = store.corpus(records, dataset.skip_missing, thorough=True)
        splits = {}
        for split in SPLITS:
            if len(corpus.rows(split)):
                splits[split] = split_columns(corpus, split, negatives_seed)
            advance(1)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=out.absolute().parent) as work:
            resolve_name(f"unprior.export.{WRITERS[kind]}")(Path(work, "out"), dataset, corpus, splits)
            Path(work, "out").rename(out.absolute())
    return {split: len(columns["question_id"]) for split, columns in splits.items()}
