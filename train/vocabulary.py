"""The words that a model knows."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from unprior.eval.answers import normalise
from unprior.eval.text import MAX_TOKENS
from unprior.eval.text import words as split_into_words
from unprior.store import stage_names
from unprior.store.artifacts import Artifact
from unprior.store.columns import Column, ImageColumn
from unprior.store.corpus import Corpus
from unprior.store.tables import read_table

PADDING, UNKNOWN = 0, 1
SPECIAL_WORDS = ("<padding>", "<unknown>")
WORD_WIDTH = 300
"""The width of a word's vector where there is no GloVe to set it."""
SKIPTHOUGHT_GRU = "gru.safetensors"
SKIPTHOUGHT_UNKNOWN = "UNK"


def words_of(questions: Iterable[str], length: int | None = MAX_TOKENS) -> set[str]:
    """Collect the first `length` words of each question; with None, all."""
    return {word for question in set(questions) for word in split_into_words(question)[:length]}


def count_cut(questions: Sequence[str], length: int) -> tuple[int, int]:
    """Count the questions that have more than `length` words, and the words of the longest."""
    lengths = {question: len(split_into_words(question)) for question in set(questions)}
    return sum(lengths[question] > length for question in questions), max(lengths.values(), default=0)


def word_table(corpus: Corpus) -> Artifact | None:
    """Find the corpus's pretrained word vectors."""
    return corpus.artifacts.get(stage_names.VECTORS) or corpus.artifacts.get(stage_names.SKIPTHOUGHT)


def read_vectors(folder: Path, wanted: set[str]) -> tuple[dict[str, np.ndarray], int]:
    """Read the vectors of those `wanted` words that a `vectors` or `skipthought` artifact has, and their width."""
    table = read_table(folder, "word", "vector")
    vectors = {word: table["vector"][row].copy() for row, word in enumerate(table["word"].tolist()) if word in wanted}
    return vectors, table["vector"].shape[1] or WORD_WIDTH


def choose_words(
    corpus: Corpus,
    rows: np.ndarray,
    reads: Iterable[str] | None = None,
    answers: Iterable[str] = (),
    length: int = MAX_TOKENS,
) -> tuple[list[str], dict[str, np.ndarray], int]:
    """Choose the vocabulary for training on `rows`. Returns it, the pretrained vectors that there are, and their width.

    It has the words of those questions and of the columns that are read, and those of val and test that have a vector.
    The vectors also cover `answers`, under their normalised spelling.
    """
    reads = list(corpus.artifacts if reads is None else reads)
    trained = words_of(corpus.questions.question[rows].tolist(), length)
    columns: list[Column | ImageColumn] = [*corpus.columns(reads, rows).values(), *corpus.image_columns(reads).values()]
    for column in columns:
        if column.kind.has_words:
            trained |= words_of(column.values.ravel().tolist(), length)
    table = word_table(corpus)
    if table is None:
        return [*SPECIAL_WORDS, *sorted(trained)], {}, WORD_WIDTH
    held_out = words_of(corpus.questions.question[corpus.rows("val", "test")].tolist(), length)
    vectors, width = read_vectors(table.path, trained | held_out | {SKIPTHOUGHT_UNKNOWN, *map(normalise, answers)})
    for artifact in corpus.artifacts.values():  # a stage that writes texts may bring the vectors of its new words
        if (artifact.path / stage_names.VECTORS).is_dir():
            vectors |= read_vectors(artifact.path / stage_names.VECTORS, trained - vectors.keys())[0]
    return [*SPECIAL_WORDS, *sorted(trained | (held_out & set(vectors)))], vectors, width


def encode(questions: Sequence[str], words: Sequence[str], length: int = MAX_TOKENS) -> np.ndarray:
    """Number each question's words: (questions, length). A question with no words becomes one unknown word."""
    number = {word: index for index, word in enumerate(words)}
    distinct = {question: row for row, question in enumerate(dict.fromkeys(questions))}
    tokens = np.full((len(distinct), length), PADDING, dtype=np.int32)
    for question, row in distinct.items():
        numbers = [number.get(word, UNKNOWN) for word in split_into_words(question)[:length]] or [UNKNOWN]
        tokens[row, : len(numbers)] = numbers
    return tokens[[distinct[question] for question in questions]]
