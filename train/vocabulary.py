"""The words that a model knows."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from unprior.eval.answers import normalise
from unprior.eval.text import MAX_TOKENS, tokenise
from unprior.store.corpus import Corpus
from unprior.store.tables import read_table

PADDING, UNKNOWN = 0, 1
SPECIAL_WORDS = ("<padding>", "<unknown>")
WORD_WIDTH = 300
"""The width of a word's vector where there is no GloVe to set it."""
SKIPTHOUGHT_GRU = "gru.safetensors"
SKIPTHOUGHT_UNKNOWN = "UNK"


def words_of(questions: Iterable[str]) -> set[str]:
    return {word for question in set(questions) for word in tokenise(question)}


def read_vectors(folder: Path, wanted: set[str]) -> tuple[dict[str, np.ndarray], int]:
    """The vectors of those `wanted` words that a `vectors` or `skipthought` artifact has, and their width."""
    table = read_table(folder, "word", "vector")
    found = {word: table["vector"][row].copy() for row, word in enumerate(table["word"].tolist()) if word in wanted}
    return found, table["vector"].shape[1] or WORD_WIDTH


def choose_words(
    corpus: Corpus, rows: np.ndarray, reads: Iterable[str] | None = None, answers: Iterable[str] = ()
) -> tuple[list[str], dict[str, np.ndarray], int]:
    """The vocabulary for training on `rows`, with the pretrained vectors that there are, and their width.

    It has the words of those questions and of the columns that are read, and those of val and test that have a vector.
    The vectors also cover `answers`, under their normalised spelling.
    """
    trained = words_of(corpus.questions.question[rows].tolist())
    for kind, values in corpus.columns(corpus.artifacts if reads is None else reads, rows).values():
        if kind.has_words:
            trained |= words_of(values.ravel().tolist())
    if not (source := corpus.artifacts.get("vectors") or corpus.artifacts.get("skipthought")):
        return [*SPECIAL_WORDS, *sorted(trained)], {}, WORD_WIDTH
    held_out = words_of(corpus.questions.question[corpus.rows("val", "test")].tolist())
    vectors, width = read_vectors(source.path, trained | held_out | {SKIPTHOUGHT_UNKNOWN, *map(normalise, answers)})
    return [*SPECIAL_WORDS, *sorted(trained | (held_out & set(vectors)))], vectors, width


def encode(questions: Sequence[str], words: Sequence[str]) -> np.ndarray:
    """(questions, MAX_TOKENS) word numbers. A question with no tokens becomes one unknown word."""
    number = {word: index for index, word in enumerate(words)}
    distinct = {question: row for row, question in enumerate(dict.fromkeys(questions))}
    tokens = np.full((len(distinct), MAX_TOKENS), PADDING, dtype=np.int32)
    for question, row in distinct.items():
        numbers = [number.get(word, UNKNOWN) for word in tokenise(question)] or [UNKNOWN]
        tokens[row, : len(numbers)] = numbers
    return tokens[[distinct[question] for question in questions]]
