"""LLaVA's conversations: a JSON list for each split, and a folder of images."""

from collections.abc import Mapping
from itertools import count, filterfalse
from pathlib import Path

import msgspec

from unprior.export.tables import SplitTable
from unprior.export.with_photos import PhotoSamples, reply
from unprior.output.drawing import PhotoFolder


def write(out: Path, source: PhotoSamples, splits: Mapping[str, SplitTable]) -> dict[str, int]:
    """Write the conversations. A positive sample's id is its question's, and the first number that no other has."""
    images, counts = PhotoFolder(out), {}
    taken = {str(identifier) for table in splits.values() for identifier in table["question_id"]}
    for split, table in splits.items():
        records = []
        for sample in source.samples(split, table, positives=True):
            name = str(table["question_id"][sample.row])
            if sample.kind.startswith("positive"):
                name = next(filterfalse(taken.__contains__, (f"{name}-{number}" for number in count(1))))
                taken.add(name)
            turns = [{"from": "human", "value": f"<image>\n{sample.prompt}"}]
            if "answer" in table:
                turns.append({"from": "gpt", "value": reply(table, sample.row)})
            image = images.add(f"greyed {name}" if sample.is_edited else table["image_id"][sample.row], sample.photo)
            records.append({"id": name, "image": image, "conversations": turns})
        (out / f"{split}.json").write_bytes(msgspec.json.encode(records))
        counts[split] = len(records)
    return counts
