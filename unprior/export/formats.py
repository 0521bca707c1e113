"""Choosing a format's writer, and making its output appear whole."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from unprior.export.samples import split_columns
from unprior.store.datasets import Dataset
from unprior.store.questions import SPLITS
from unprior.store.store import Store
from unprior.userio.errors import UserError
from unprior.userio.files import new_folder
from unprior.userio.progress import progress

WRITERS = {"vqa": "official:write", "hdf5": "hdf5:write", "datasets": "hugging_face:write"}
WITH_PHOTOS = {
    "trl": "trl:write_supervised",
    "trl-preference": "trl:write_preferences",
    "llava": "llava:write",
    "lmms-eval": "lmms_eval:write",
}


def export(
    store: Store,
    dataset: Dataset,
    out: Path,
    kind: str,
    negatives_seed: int | None = None,
    photos: Sequence[Path] = (),
    split: str | None = None,
) -> dict[str, int]:
    """Returns how many samples each split has. With a seed, the negatives are drawn and written too."""
    if (kind in WITH_PHOTOS) != bool(photos):
        raise UserError(f"--photos goes with the formats {', '.join(WITH_PHOTOS)}: they need it, and no other does.")
    if photos and negatives_seed is not None:
        raise UserError(f"The {kind} format has no place for negatives.")
    wanted = [split] if split else ["test"] if kind == "lmms-eval" else list(SPLITS)
    stages = ["questions", "split", *dataset.listed]
    needs_features = kind == "hdf5" or (kind in ("trl", "llava") and "regions" in dataset.stages)
    stages += ["features"] * (needs_features and "features" in dataset.stages)
    write = resolve_name(f"unprior.export.{(WRITERS | WITH_PHOTOS)[kind]}")
    with new_folder(out, is_file=kind == "hdf5") as work, store.in_use():
        with progress("export", len(wanted)) as advance:
            corpus = store.corpus(dataset.require(dataset.with_coverage(stages), "export"), dataset.skip_missing, True)
            splits = {}
            for name in wanted:
                if len(corpus.rows(name)):
                    splits[name] = split_columns(corpus, name, negatives_seed)
                advance(1)
        if not splits:
            raise UserError(f"The {wanted[0]} split has no questions. Choose another with --split.")
        if photos:
            from unprior.export.with_photos import PhotoSamples
            from unprior.output.drawing import PhotoIndex

            found = PhotoIndex(photos, store.cache).of(corpus.questions.take(corpus.rows(*splits)))
            return dict(write(work, PhotoSamples(dataset, corpus, found, out.absolute()), splits))
        write(work, dataset, corpus, splits)
    return {name: len(columns["question_id"]) for name, columns in splits.items()}
