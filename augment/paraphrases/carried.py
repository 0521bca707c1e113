"""The vectors that paraphrases carry: of the words that no question has, and of each paraphrase as a sentence.

They lie in the subfolders `vectors` and `sentences` of the artifact. So those two stages, and the teacher after them,
need not wait for the paraphrases, nor change with them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from unprior.augment.stage import Stage
from unprior.augment.text.encoding import encode_once
from unprior.augment.text.reuse import carried_tables
from unprior.augment.text.sentences import SentencesStage, open_for_new_texts
from unprior.augment.text.vectors import VectorsStage, open_for_new_words
from unprior.augment.text.words import vocabulary
from unprior.store.artifacts import Artifact, Record
from unprior.store.stage_names import SENTENCES, VECTORS
from unprior.store.store import Store
from unprior.store.tables import read_table, texts, write_table


def encoding_stages(stage: Stage) -> list[str]:
    """List the stages of that stage's recipe that run a text encoder. GloVe's table already has every word it can."""
    vectors = VectorsStage(stage.recipe, stage.sources, stage.store)
    sentences = SentencesStage(stage.recipe, stage.sources, stage.store)
    return [encoding.name for encoding in (vectors, sentences) if encoding.settings.encoder and encoding.is_wanted()]


@dataclass(frozen=True)
class CarriedVectors:
    paraphrases: Collection[str]
    store: Store
    device: str
    out: Path
    shards: Path

    def _record(self, stage: str, artifact: Artifact) -> tuple[Record, list[Path]]:
        """Return the record of an input, and the folders of all whole artifacts that the same encoder made."""
        records = self.store.records(stage)
        used = next(record for record in reversed(records) if record.version == artifact.path.name)
        alike = [record for record in records if record.origin.settings == used.origin.settings]
        return used, [self.store.folder(record) for record in alike if self.store.has(record)]

    def write_words(self, vectors: Artifact) -> None:
        words = sorted(vocabulary(self.paraphrases) - set(read_table(vectors.path, "word")["word"].tolist()))
        record, alike = self._record(VECTORS, vectors)
        encode = open_for_new_words(record, self.store, self.device)
        if words and encode:
            earlier = [*alike, *carried_tables(self.store, VECTORS, alike)]
            table = encode_once(words, encode, self.shards / VECTORS, "paraphrases' words", earlier, key="word")
            write_table(self.out / VECTORS, {"word": texts(words), "vector": table})

    def write_sentences(self, sentences: Artifact) -> None:
        ordered = sorted(self.paraphrases)
        record, alike = self._record(SENTENCES, sentences)
        columns_of = open_for_new_texts(record, self.store, self.device)
        if ordered:
            earlier = carried_tables(self.store, SENTENCES, alike)
            table = encode_once(
                ordered, lambda part: columns_of(part)["vector"], self.shards / SENTENCES, "their sentences", earlier
            )
            write_table(self.out / SENTENCES, {"text": texts(ordered), "vector": table})
