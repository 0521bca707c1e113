"""The `regions` stage: each training question's regions, ranked by the teacher's attention."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unprior.augment.batching import BatchSize, on_each_core
from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.store.artifacts import Artifact, Statistics
from unprior.store.corpus import Corpus
from unprior.store.files import replacing
from unprior.store.progress import progress
from unprior.store.settings import Device, Settings
from unprior.store.tables import write_table

if TYPE_CHECKING:
    from unprior.train.predictor import Predictor

QUESTIONS_IN_A_SHARD = 8192
_QUESTIONS_FOR_A_CORE = 512


class RegionSettings(Settings, frozen=True):
    file: str = ""
    """Rankings to import in place of the teacher's."""
    device: Device = "auto"


def rank(attention: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each image's regions, most attended first, and then -1 for padding. Among equals, the earlier comes first."""
    real = np.arange(attention.shape[1]) < counts[:, None]
    order = np.argsort(np.where(real, -attention, np.inf), axis=1, kind="stable")
    return np.where(real, order, -1).astype(np.int16)


@dataclass(frozen=True)
class Ranking:
    artifacts: Mapping[str, Artifact]
    skip_missing: bool
    device: str

    def load(self) -> tuple[Corpus, "Predictor", BatchSize]:
        from unprior.train.predictor import Predictor

        predictor = Predictor.load(self.artifacts["teacher"].path, self.device)
        batch = BatchSize(128 if predictor.device.type == "cpu" else 2048)
        return Corpus(self.artifacts, self.skip_missing), predictor, batch

    def run(
        self, loaded: tuple[Corpus, "Predictor", BatchSize], shard: tuple[Path, np.ndarray], advance: Advance
    ) -> None:
        from unprior.train.examples import Examples

        (corpus, predictor, batch), (path, rows) = loaded, shard

        def ranked(part: np.ndarray) -> np.ndarray:
            examples = Examples(corpus, part, predictor.card.words)
            attention = batch.call(lambda size: predictor.predict(examples, size)).region_scores
            assert attention is not None and corpus.features is not None
            advance(len(part))
            return rank(attention, corpus.features.counts[examples.image_rows])

        step = _QUESTIONS_FOR_A_CORE if predictor.device.type == "cpu" else len(rows)
        parts = list(on_each_core(ranked, np.split(rows, range(step, len(rows), step))))
        with replacing(path) as temporary:
            np.save(temporary, np.concatenate(parts))


def build_regions(
    artifacts: Mapping[str, Artifact],
    skip_missing: bool,
    settings: RegionSettings,
    out: Path,
    shards: Path,
    run: Runner = run_here,
) -> Statistics:
    """The whole ranking is stored, so that k is a setting of the trainer."""
    corpus = Corpus(artifacts, skip_missing)
    rows = corpus.rows("train", "val")
    starts = range(0, len(rows), QUESTIONS_IN_A_SHARD)
    parts = {shards.absolute() / f"{start}.npy": rows[start : start + QUESTIONS_IN_A_SHARD] for start in starts}
    jobs = [Job((path, part), len(part)) for path, part in parts.items() if not path.exists()]
    absolute = {name: replace(artifact, path=artifact.path.absolute()) for name, artifact in artifacts.items()}
    with progress("regions", len(rows), len(rows) - sum(job.weight for job in jobs)) as advance:
        run(Ranking(absolute, skip_missing, settings.device), jobs, advance)
        rankings = np.concatenate([np.load(path) for path in parts])
        write_table(out, {"question_id": corpus.questions.question_id[rows], "regions": rankings})
    return {"questions": len(rows)}
