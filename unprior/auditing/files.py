"""Probes as files, for a model that cannot be called from here, and the answers that come back."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from unprior.eval.audit.model import Answers
from unprior.eval.audit.probes import BLIND, Probes, as_they_are, draw_probes
from unprior.readers.results import name_of, pair, read_predictions
from unprior.store.corpus import Corpus
from unprior.store.tables import rows_of
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples
from unprior.userio.files import digest, new_folder
from unprior.userio.progress import say

PROBES_FILE = "probes.jsonl"


def _ids(corpus: Corpus, probes: Probes) -> dict[str, list[int]]:
    """An original keeps its id. Any other's is a hash of what it asks, so answers to other probes cannot pass."""
    numbers, images = corpus.questions.question_id.tolist(), [*corpus.questions.image_id.tolist(), ""]
    return {
        kind: [
            numbers[row] if kind == "original" else int(digest([kind, numbers[row], images[shown], text])[:13], 16)
            for row, shown, text in zip(*asked, strict=True)
        ]
        for kind, asked in probes.items()
    }


def write_probes(out: Path, corpus: Corpus, probes: Probes, photos: Mapping[int, Member]) -> int:
    from unprior.output.drawing import PhotoFolder, grey_photo, jpeg

    ids: dict[str, list[int] | list[int | str]] = {**_ids(corpus, probes)}
    ids["original"] = corpus.questions.take(probes["original"].rows).ids()
    with new_folder(out) as folder:
        images = PhotoFolder(folder)
        names = {row: images.copy(corpus.questions.image_id[row], photo) for row, photo in photos.items()}
        names[BLIND] = images.add("grey", jpeg(grey_photo()))
        records = [
            {"question_id": number, "image": names[shown], "question": text}
            for kind, asked in probes.items()
            for number, shown, text in zip(ids[kind], asked.shown.tolist(), asked.texts, strict=True)
        ]
        (folder / PROBES_FILE).write_bytes(msgspec.json.Encoder().encode_lines(records))
    return len(records)


def read_answers(path: Path, corpus: Corpus, split: str, seed: int) -> tuple[Probes, Answers]:
    """Answers to the probes, whose limit follows from their number; or else ordinary predictions."""
    whole, results = corpus.questions.take(corpus.rows(split)), read_predictions(path)
    originals, strays = pair(results, whole)
    elsewhere = set(corpus.questions.question_id.tolist())
    others = {one.question_id: one for one in strays if one.question_id not in elsewhere}
    if originals and not others:
        if len(originals) < len(whole):
            say(f"{path} answers {len(originals):,} of the {len(whole):,} questions of {split}; only those count.")
        rows = rows_of(np.array(sorted(originals)), corpus.questions.question_id)
        return {"original": as_they_are(corpus, rows)}, {"original": [originals[one] for one in sorted(originals)]}
    probes = draw_probes(corpus, split, len(originals) or None, seed)
    ids, given = _ids(corpus, probes), originals | {number: one.answer for number, one in others.items()}
    expected = {number for own in ids.values() for number in own}
    if unknown := [name_of(one) for number, one in others.items() if number not in expected]:
        raise UserError(
            f"{path} answers other probes than this dataset's, or only a part of them: {len(unknown):,} of its ids are "
            f"unknown ({examples(unknown, 3)}).\nAnswer every probe, and give the --split and --seed that wrote them."
        )
    if lacking := sorted(expected - given.keys()):
        raise UserError(
            f"{path} lacks answers to {len(lacking):,} of the {len(expected):,} probes: {examples(lacking)}"
        )
    return probes, {kind: [given[number] for number in own] for kind, own in ids.items()}
