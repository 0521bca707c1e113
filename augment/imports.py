"""Paraphrases and ranked regions from a file, in place of the stages that make them."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from unprior.augment.readers.pickles import load_npy, load_pickle
from unprior.augment.readers.questions import as_question_id, as_text
from unprior.augment.readers.tables import Columns, Row, read_rows
from unprior.eval.text import tokenise
from unprior.store import limits
from unprior.store.archives import Member, members
from unprior.store.artifacts import Statistics
from unprior.store.corpus import Corpus
from unprior.store.errors import UserError, examples
from unprior.store.progress import progress, say
from unprior.store.questions import Questions, on_training_side
from unprior.store.tables import texts, write_table

_PARAPHRASES = {"question_id": ("question_id",), "paraphrase": ("paraphrase", "question")}
_REGIONS = {"question_id": ("question_id",), "regions": ("regions", "ranking")}


def _by_id(member: Member, rows: Iterator[Row], field: str, convert: Callable[[Any], Any]) -> dict[int, Any]:
    found: dict[int, Any] = {}
    for place, fields in rows:
        try:
            if (number := as_question_id(as_text(fields["question_id"], "question id"))) is None:
                raise ValueError("the question id is empty")
            if number in found:
                raise ValueError(f"question id {number} comes a second time")
            found[number] = convert(fields[field])
        except (ValueError, msgspec.DecodeError) as error:
            raise UserError(f"{member}, {place}: {error}.") from None
    return found


def _covering(found: Mapping[int, Any], ids: np.ndarray, path: Path) -> list[Any]:
    if lacking := [number for number in ids.tolist() if number not in found]:
        raise UserError(
            f"{path} lacks {len(lacking):,} of the {len(ids):,} questions of train and val: {examples(lacking)}"
        )
    if others := len(found) - len(ids):
        say(f"{path}: {others:,} of its questions are not in train or val, and are passed over.")
    return [found[number] for number in ids.tolist()]


def _paraphrase(value: object) -> str:
    """The released file may hold a list; its first text is the chosen one."""
    if not (text := as_text(value[0] if isinstance(value, list) and value else value, "paraphrase")):
        raise ValueError("the paraphrase is empty; to keep a question as it is, repeat it")
    if len(text) > limits.QUESTION_CHARACTERS:
        raise ValueError(f"the paraphrase is over the limit of {limits.QUESTION_CHARACTERS:,} characters")
    return text


def read_paraphrases(path: Path) -> dict[int, str]:
    found: dict[int, str] = {}
    for member in members(path, r"\.(json|jsonl|csv|tsv|parquet)$"):
        found |= _by_id(member, read_rows(member, Columns.all_of(_PARAPHRASES)), "paraphrase", _paraphrase)
    return found


def import_paraphrases(path: Path, questions: Questions, split: np.ndarray, out: Path) -> Statistics:
    """No guard and no encoder sees them, so their similarity is unknown: NaN."""
    training = questions.take(on_training_side(split))
    with progress("paraphrases", 1):
        paraphrases = _covering(read_paraphrases(path), training.question_id, path)
        pairs = zip(paraphrases, training.question.tolist(), strict=True)
        routes = ["unchanged" if tokenise(new) == tokenise(old) else "imported" for new, old in pairs]
        columns = {"question_id": training.question_id, "paraphrase": texts(paraphrases), "route": texts(routes)}
        write_table(out, columns | {"similarity": np.full(len(routes), np.nan, dtype=np.float32)})
    return {"routes": {route: routes.count(route) for route in ("imported", "unchanged")}, "rejected": {}}


def _ranking(value: object) -> np.ndarray:
    """A list of indices; in a CSV cell, the same as JSON."""
    ranking = np.squeeze(msgspec.json.decode(value, type=list[int]) if isinstance(value, str) else np.asarray(value))
    if ranking.ndim > 1 or not ranking.size or ranking.dtype.kind not in "iu":
        raise ValueError("the regions are not a list of whole numbers, such as [3, 0, 7]")
    if (
        len(set(indices := ranking.ravel().tolist())) < ranking.size
        or not 0 <= min(indices) <= max(indices) < limits.REGIONS
    ):
        raise ValueError(f"the regions {examples(indices, 8)} hold one twice, or one that is out of range")
    return np.array(indices, dtype=np.int16)


def _ranking_rows(member: Member) -> Iterator[Row]:
    """The released file is a pickled dictionary from question id to indices. JSON may be such an object too."""
    content: Any = None
    if member.suffix == ".json" and (text := member.text()).lstrip().startswith("{"):
        try:
            with limits.nesting(member):
                content = msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            raise UserError(f"{member}: {error}.") from None
    elif member.suffix in (".npy", ".pkl"):
        content = load_pickle(member) if member.suffix == ".pkl" else next(iter(load_npy(member).flat), None)
    else:
        return read_rows(member, Columns.all_of(_REGIONS))
    if not isinstance(content, dict):
        raise UserError(f"{member} does not map question ids to regions.")
    return ((f"question id {key}", {"question_id": key, "regions": value}) for key, value in content.items())


def read_rankings(path: Path) -> dict[int, np.ndarray]:
    found: dict[int, np.ndarray] = {}
    for member in members(path, r"\.(npy|pkl|json|jsonl|csv|tsv|parquet)$"):
        found |= _by_id(member, _ranking_rows(member), "regions", _ranking)
    return found


def import_regions(path: Path, corpus: Corpus, out: Path) -> Statistics:
    assert corpus.features is not None
    rows = corpus.rows("train", "val")
    ids, counts = corpus.questions.question_id[rows], corpus.features.counts[corpus.image_rows[rows]]
    table = np.full((len(rows), corpus.features.counts.max()), -1, dtype=np.int16)
    with progress("regions", 1):
        for row, ranking in enumerate(_covering(read_rankings(path), ids, path)):
            if ranking.max() >= counts[row]:
                raise UserError(
                    f"{path}, question id {ids[row]}: region {ranking.max()} is out of range; its image has the "
                    f"regions 0 to {counts[row] - 1}. Was the ranking made on these features?"
                )
            table[row, : len(ranking)] = ranking
        write_table(out, {"question_id": ids, "regions": table})
    return {"questions": len(rows), "imported": True}
