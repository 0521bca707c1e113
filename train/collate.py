"""Building every batch, for training, evaluation, `ask`, `open_dataset` and `ddg_loss`.

Rows travel as a flat dictionary of arrays, which is quick to index and to send to a device. A column's key starts with
the record that will hold it, as in `questions/sentences.vector`; below a column of text lie its tokens and its columns.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unprior.eval.text import MAX_TOKENS
from unprior.store.columns import Column
from unprior.train.batches import Batch, Images, Texts
from unprior.train.columns import QUESTION
from unprior.train.vocabulary import encode

Arrays = dict[str, np.ndarray]
Tensors = dict[str, Any]
"""Tensors; text stays on the host, in its arrays."""

OF_IMAGES, OF_QUESTIONS, OF_METHOD = "images/", "questions/", "method/"
TOKENS = "/tokens"


def column_arrays(
    columns: Mapping[str, Column], words: Sequence[str], length: int = MAX_TOKENS, holder: str = OF_QUESTIONS
) -> Arrays:
    """Give each column's values and, if it is language, its tokens."""
    arrays = {holder + name: column.values for name, column in columns.items()}
    for name, column in columns.items():
        if column.kind.has_words:
            tokens = encode(column.values.ravel().tolist(), words, length).reshape(*column.values.shape, length)
            tokens[column.values == column.kind.padding] = 0
            arrays[holder + name + TOKENS] = tokens
    return arrays


def columns_of(tensors: Tensors, holder: str = OF_QUESTIONS) -> dict[str, Any]:
    """Give the columns of one record, each as a tensor, `Texts`, or a list of labels."""
    keys = (key.removeprefix(holder) for key in tensors if key.startswith(holder))
    return {name: _column(tensors, holder + name) for name in keys if "/" not in name and name != "tokens"}


def _column(tensors: Tensors, key: str) -> Any:
    values = tensors[key]
    if isinstance(values, Tensor):
        return values.float() if values.is_floating_point() else values.long()
    if key + TOKENS not in tensors:
        return values.tolist()
    return Texts(tensors[key + TOKENS].long(), text=values.tolist(), columns=columns_of(tensors, f"{key}/"))


def collate_inputs(tensors: Tensors) -> tuple[Images, Texts]:
    """Build what a model is given."""
    images = Images(tensors["regions"], tensors["boxes"], tensors["mask"], columns_of(tensors, OF_IMAGES))
    columns = columns_of(tensors, OF_QUESTIONS)
    text = columns[QUESTION].text if QUESTION in columns else None
    return images, Texts(tensors["tokens"].long(), tensors.get("ids"), text=text, columns=columns)


def dense_targets(classes: Tensor, values: Tensor, answers: int) -> Tensors:
    """Spread the annotators' answers, (batch, annotators), over the vocabulary, as `targets` and as `votes`."""
    is_known, known = classes >= 0, classes.clamp(min=0)
    shape = (len(classes), answers)
    targets = values.new_zeros(shape).scatter_reduce_(1, known, torch.where(is_known, values, 0), "amax")
    return {"targets": targets, "votes": values.new_zeros(shape).scatter_add_(1, known, is_known.to(values.dtype))}


def collate(tensors: Tensors) -> Batch:
    """Build what a method is given."""
    images, questions = collate_inputs(tensors)
    return Batch(
        images,
        questions,
        image_ids=tensors["image_ids"],
        targets=tensors["targets"],
        answer=tensors["answer"],
        index=tensors.get("index"),
        votes=tensors.get("votes"),
        columns=columns_of(tensors, OF_METHOD),
        is_added=tensors.get("is_added"),
    )
