"""LLaVA's conversations: a JSON list for each split, and a folder of images."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from unprior.export.samples import SplitTable
from unprior.export.with_photos import PhotoSamples
from unprior.output.drawing import PhotoFolder


def write(out: Path, source: PhotoSamples, splits: Mapping[str, SplitTable]) -> dict[str, int]:
    """A positive sample's id is its question's, with a number after it."""
    images, counts = PhotoFolder(out), {}
    for split, table in splits.items():
        records, seen = [], Counter[int]()
        for row, kind, question, photo in source.samples(split, table, positives=True):
            name = f"{table['question_id'][row]}" + f"-{seen[row]}" * bool(seen[row])
            seen[row] += 1
            turns = [{"from": "human", "value": "<image>\n" + question.replace("<image>", "image")}]
            turns += [{"from": "gpt", "value": table["answer"][row]}] if "answer" in table else []
            image = images.add(f"positive {name}" if kind == "positive image" else table["image_id"][row], photo)
            records.append({"id": name, "image": image, "conversations": turns})
        (out / f"{split}.json").write_bytes(msgspec.json.encode(records))
        counts[split] = len(records)
    return counts
