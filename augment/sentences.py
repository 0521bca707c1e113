"""The `sentences` stage: a frozen vector for each question, which the counting models start from."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from unprior.augment.encoder import SENTENCE_MODEL
from unprior.store.artifacts import Statistics
from unprior.store.files import replacing
from unprior.store.progress import progress
from unprior.store.questions import Questions
from unprior.store.settings import Device, Settings
from unprior.store.tables import write_table

SHARD_SIZE = 4096


class SentenceSettings(Settings, frozen=True):
    encoder: str = SENTENCE_MODEL
    device: Device = "auto"


def build_sentences(
    questions: Questions, encode: Callable[[Sequence[str]], np.ndarray], out: Path, shards: Path
) -> Statistics:
    """Each distinct text is encoded once."""
    distinct = sorted(set(questions.question.tolist()))
    parts = []
    with progress("sentences", len(distinct)) as advance:
        for start in range(0, len(distinct), SHARD_SIZE):
            if not (shard := shards / f"{start}.npy").exists():
                with replacing(shard) as temporary:
                    np.save(temporary, encode(distinct[start : start + SHARD_SIZE]).astype(np.float16))
            parts.append(np.load(shard))
            advance(len(parts[-1]))
        row = {text: index for index, text in enumerate(distinct)}
        vectors = np.concatenate(parts)[[row[text] for text in questions.question.tolist()]]
        write_table(out, {"question_id": questions.question_id, "vector": vectors})
    return {"texts": len(distinct), "width": vectors.shape[1]}
