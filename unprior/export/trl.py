"""TRL's conversational formats: a prompt with its completion, or with a chosen and a rejected one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from datasets import Image, List, Value

from unprior.eval.prior import Prior, token_texts
from unprior.eval.vqa import VqaScorer
from unprior.export.hugging_face import HUB_NAMES, card
from unprior.export.samples import SplitTable
from unprior.export.with_photos import PhotoSamples, Sample, write_parquet
from unprior.userio.errors import UserError

_TURNS = List({"role": Value("string"), "content": List({"type": Value("string"), "text": Value("string")})})
_USUAL_TEXT = 5
"""A text that training has less often has no prior of its own: its commonest answer is just the question's."""


def _record(sample: Sample, table: SplitTable, **replies: str) -> dict[str, Any]:
    asked = [{"type": "image"}, {"type": "text", "text": sample.question}]
    return {
        "images": [{"bytes": sample.photo}],
        "prompt": [{"role": "user", "content": asked}],
        **{
            name: [{"role": "assistant", "content": [{"type": "text", "text": text}]}] for name, text in replies.items()
        },
        "question_id": table["question_id"][sample.row],
        "kind": sample.kind,
    }


def _write(
    out: Path, source: PhotoSamples, splits: Mapping[str, SplitTable], replies: Iterable[str], records: Any
) -> dict[str, int]:
    ids = Value("string" if len(source.corpus.questions.source_id) else "int64")
    features = {"images": List(Image()), **dict.fromkeys(("prompt", *replies), _TURNS)}
    features |= {"question_id": ids, "kind": Value("string")}
    counts = {}
    for split in (split for split, table in splits.items() if "answer" in table):
        path = out / "data" / f"{HUB_NAMES[split]}.parquet"
        if count := write_parquet(path, features, records(split, splits[split])):
            counts[split] = count
        else:
            path.unlink()
    if not counts:
        raise UserError("There is nothing to write: no question has an answer, or the prior gets them all right.")
    (out / "README.md").write_text(card(source.dataset, {split: splits[split] for split in counts}, True), "utf-8")
    return counts


def write_supervised(out: Path, source: PhotoSamples, splits: Mapping[str, SplitTable]) -> dict[str, int]:
    def records(split: str, table: SplitTable) -> Iterator[dict[str, Any]]:
        return (_record(one, table, completion=table["answer"][one.row]) for one in source.samples(split, table, True))

    return _write(out, source, splits, ["completion"], records)


def write_preferences(out: Path, source: PhotoSamples, splits: Mapping[str, SplitTable]) -> dict[str, int]:
    """A question whose prior scores anything has nothing to reject, and is left out."""
    corpus = source.corpus
    if not len(train := corpus.questions.take(corpus.rows("train"))):
        raise UserError("The rejected answers are those of the training prior, and the dataset has no training split.")
    prior, seen = Prior(train), Counter(token_texts(train))

    def records(split: str, table: SplitTable) -> Iterator[dict[str, Any]]:
        questions = corpus.questions.take(corpus.rows(split))
        choices = zip(token_texts(questions), prior.answers(questions), prior.floor("prior", questions), strict=True)
        guesses = [by_text if seen[text] >= _USUAL_TEXT else by_type for text, by_text, by_type in choices]
        scores = VqaScorer(questions, always_normalise=True).scores(guesses)
        for one in source.samples(split, table):
            if not scores[one.row]:
                yield _record(one, table, chosen=table["answer"][one.row], rejected=guesses[one.row])

    return _write(out, source, splits, ["chosen", "rejected"], records)
