"""The `regions` stage: each training question's regions, ranked by the teacher's attention."""

from pathlib import Path

import numpy as np

from unprior.store.artifacts import Statistics
from unprior.store.corpus import Corpus
from unprior.store.files import replacing
from unprior.store.progress import progress
from unprior.store.settings import Device, Settings
from unprior.store.tables import write_table

QUESTIONS_IN_A_SHARD = 16_384


class RegionSettings(Settings, frozen=True):
    device: Device = "auto"


def rank(attention: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each image's regions, most attended first, and then -1 for padding. Among equals, the earlier comes first."""
    real = np.arange(attention.shape[1]) < counts[:, None]
    order = np.argsort(np.where(real, -attention, np.inf), axis=1, kind="stable")
    return np.where(real, order, -1).astype(np.int16)


def build_regions(corpus: Corpus, teacher: Path, settings: RegionSettings, out: Path, shards: Path) -> Statistics:
    """The whole ranking is stored, so that k is a setting of the trainer."""
    from unprior.train.batches import Examples
    from unprior.train.predictor import Predictor

    assert corpus.features is not None
    predictor = Predictor.load(teacher, settings.device)
    rows, rankings = corpus.rows("train", "val"), []
    with progress("regions", len(rows)) as advance:
        for start in range(0, len(rows), QUESTIONS_IN_A_SHARD):
            part, shard = rows[start : start + QUESTIONS_IN_A_SHARD], shards / f"{start}.npy"
            if shard.exists():
                advance(len(part))
            else:
                examples = Examples(corpus, part, predictor.card.words)
                attention = predictor.predict(examples, advance=advance).region_scores
                assert attention is not None
                with replacing(shard) as temporary:
                    np.save(temporary, rank(attention, corpus.features.counts[examples.image_rows]))
            rankings.append(np.load(shard))
        write_table(out, {"question_id": corpus.questions.question_id[rows], "regions": np.concatenate(rankings)})
    return {"questions": len(rows)}
