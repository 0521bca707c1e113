"""The `vectors` stage from a text encoder: a vector for each word of the questions, and for each answer."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from unprior.augment.batching import chunks
from unprior.eval.answers import normalise
from unprior.store.artifacts import Statistics
from unprior.store.questions import Questions
from unprior.store.tables import read_table, texts, write_table
from unprior.train.vocabulary import words_of
from unprior.userio.files import digest, replacing
from unprior.userio.progress import progress

SHARD_SIZE = 512
_SIZE_OF_AN_ELEMENT = 0.4  # about GloVe's, which the models' rates were chosen for


def build_word_vectors(
    questions: Questions,
    open_encoder: Callable[[], Callable[[Sequence[str]], np.ndarray]],
    out: Path,
    shards: Path,
    earlier: Iterable[Path] = (),
) -> Statistics:
    """Most of an encoder's vector is the same for every word, so `vector` is `raw` less the words' mean."""
    asked = sorted(words_of(questions.question.tolist()))
    words = sorted({*asked, *map(normalise, set(questions.answer.tolist()))})
    raw: dict[str, np.ndarray] = {}
    for table in map(read_table, earlier):
        raw |= zip(table["word"].tolist(), table["raw"], strict=True)
    new, encode = [word for word in words if word not in raw], None
    with progress("vectors", len(words), len(words) - len(new)) as advance:
        for part in chunks(new, SHARD_SIZE):
            if not (shard := shards / f"{digest(part)}.npy").exists():
                encode = encode or open_encoder()
                with replacing(shard) as temporary:
                    np.save(temporary, encode(part).astype(np.float16))
            raw |= zip(part, np.load(shard), strict=True)
            advance(len(part))
    vectors = np.stack([raw[word] for word in words])
    centred = vectors - np.mean([raw[word] for word in asked or words], axis=0, dtype=np.float32)
    centred *= _SIZE_OF_AN_ELEMENT / np.sqrt(np.mean(centred**2, axis=1, keepdims=True)).clip(min=1e-6)
    write_table(out, {"word": texts(words), "vector": centred, "raw": vectors})
    return {"words": len(words), "width": vectors.shape[1]}
