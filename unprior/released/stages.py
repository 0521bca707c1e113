"""Building a stage's table with one call, outside a recipe."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from unprior.augment.columns import Computation, build_columns
from unprior.augment.paraphrases.choice import Paraphraser
from unprior.augment.paraphrases.english import with_s
from unprior.augment.paraphrases.imports import imported, read_paraphrases
from unprior.augment.paraphrases.table import summarise, write_paraphrases
from unprior.augment.paraphrases.translations import Candidates
from unprior.augment.ranking.ranking import Ranking, RegionSettings
from unprior.augment.shards import Runner, run_here
from unprior.augment.text.encoding import Encode, encode_once
from unprior.augment.text.words import WordVectors, vocabulary
from unprior.eval.text import words
from unprior.store.artifacts import Artifact, Statistics
from unprior.store.questions import Questions, on_training_side
from unprior.store.stage_names import RANKING, SENTENCES, VECTORS
from unprior.store.tables import texts, write_table


def build_regions(
    artifacts: Mapping[str, Artifact],
    skip_missing: bool,
    settings: RegionSettings,
    out: Path,
    shards: Path,
    run: Runner = run_here,
) -> Statistics:
    return build_columns(RANKING, Computation(Ranking, settings, artifacts, skip_missing), out, shards, run)


def training_texts(questions: Questions, split: np.ndarray) -> list[str]:
    """List the distinct texts of train and val that have a word."""
    return sorted(filter(words, set(questions.question[on_training_side(split)].tolist())))


def build_paraphrases(
    questions: Questions,
    split: np.ndarray,
    candidates: Mapping[str, Candidates],
    paraphraser: Paraphraser,
    out: Path,
    shards: Path,
) -> Statistics:
    """Choose among the candidates, in one go: `shards` is not used. The stage itself resumes."""
    firsts, rejected = paraphraser(candidates)
    training = questions.take(on_training_side(split))
    chosen = [[firsts[text]] if text in firsts else [] for text in training.question.tolist()]
    write_paraphrases(training, chosen, out)
    return summarise(chosen, (), rejected, count=1)


def import_paraphrases(path: Path, questions: Questions, split: np.ndarray, out: Path) -> Statistics:
    training = questions.take(on_training_side(split))
    chosen = imported(read_paraphrases(path), training, path, count=1)
    write_paraphrases(training, chosen, out)
    return summarise(chosen, ["imported"], Counter(), count=1)


def verb_forms(base: str) -> set[str]:
    """Give a verb's active present forms, with each way in which its -ing form may be spelt."""
    return {base, with_s(base), base + "ing", base.removesuffix("e") + "ing", base + base[-1] + "ing"}


def same_verb(first: str, second: str) -> bool:
    """Tell whether two words could be active present forms of one verb."""
    stem = first.removesuffix("ing")
    bases = {first, second, first[:-1], first[:-2], stem, stem + "e", stem[:-1], first[:-3] + "y"}
    return any({first, second} <= verb_forms(base) for base in bases if len(base) > 1)


def build_sentences(questions: Questions, encode: Encode, out: Path, shards: Path) -> Statistics:
    asked = questions.question.tolist()
    vectors = encode_once(asked, encode, shards, SENTENCES)
    write_table(out, {"question_id": questions.question_id, "vector": vectors})
    return {"texts": len(set(asked)), "width": vectors.shape[1]}


class _FromEncoder(WordVectors):
    def __init__(self, encode: Encode) -> None:
        self._encode, self._centres = encode, []


def build_word_vectors(
    questions: Questions, open_encoder: Callable[[], Encode], out: Path, shards: Path, earlier: Iterable[Path] = ()
) -> Statistics:
    """Write the vectors as the stage does today. Those of `earlier` may have another centre, and are not used."""
    needed = sorted(vocabulary(questions.question.tolist(), questions.answer.tolist()))
    vectors = encode_once(needed, _FromEncoder(open_encoder()), shards, VECTORS)
    write_table(out, {"word": texts(needed), "vector": vectors})
    return {"words": len(needed), "width": vectors.shape[1]}
