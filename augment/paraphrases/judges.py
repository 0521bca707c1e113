"""The guard's two models: one judges meaning, and one fluency."""

import re
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unprior.augment.batching import BatchSize, chunks, on_each_core
from unprior.augment.hub import ModelFiles, load_weights, loading
from unprior.train.devices import choose_device, choose_dtype

Pair = tuple[str, str]
_WORD = re.compile(r"\w+")
_LONGEST = 256
_FARTHEST = 48
"""Tokens that are farther apart count as this far."""


class _Judge:
    def __init__(self, model: ModelFiles, kind: Any, device: str) -> None:
        from transformers import AutoTokenizer

        self._device = choose_device(device)
        self._batch = BatchSize(64 if self._device.type == "cpu" else 1024)
        with loading(model) as folder:
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._model = load_weights(kind, folder, dtype=choose_dtype("auto", self._device)).eval().to(self._device)

    def _scores(self, inputs: Sequence[list[int]], score: Callable[[Tensor, Sequence[int]], Tensor]) -> np.ndarray:
        """`score` takes a batch and its rows. A batch holds inputs of one length, so nothing is padded."""
        found = np.zeros(len(inputs), dtype=np.float32)
        lengths = np.array(list(map(len, inputs)))

        @torch.inference_mode()
        def of_rows(rows: Sequence[int]) -> None:
            found[rows] = score(torch.tensor([inputs[row] for row in rows], device=self._device), rows).cpu().numpy()

        def of_all(size: int) -> None:
            alike = [np.flatnonzero(lengths == length).tolist() for length in np.unique(lengths)]
            batches = [part for rows in alike for part in chunks(rows, size)]
            list((on_each_core if self._device.type == "cpu" else map)(of_rows, batches))

        self._batch.call(of_all)
        return found


def _shorten(encoder: Any) -> None:
    """DeBERTa scores all 512 relative positions in every layer, which is most of its work on two short questions."""
    table = encoder.rel_embeddings.weight
    middle, span = len(table) // 2, min(_FARTHEST, len(table) // 2)
    encoder.rel_embeddings = torch.nn.Embedding.from_pretrained(table[middle - span : middle + span])
    for layer in encoder.layer:
        layer.attention.self.pos_ebd_size = span


class Entailment(_Judge):
    def __init__(self, model: ModelFiles, device: str = "auto") -> None:
        from transformers import AutoModelForSequenceClassification

        super().__init__(model, AutoModelForSequenceClassification, device)
        with loading(model):
            labels = {name.lower(): number for number, name in self._model.config.id2label.items()}
            if "entailment" not in labels:
                raise ValueError('none of its labels is "entailment"')
        self._label = labels["entailment"]
        if self._model.config.model_type == "deberta-v2" and self._model.config.relative_attention:
            _shorten(self._model.deberta.encoder)

    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The probability that the first of each pair entails the second."""
        if not pairs:
            return np.empty(0)
        encoded = self._tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True, max_length=_LONGEST)

        def score(ids: Tensor, rows: Sequence[int]) -> Tensor:
            more = {name: ids.new_tensor([values[row] for row in rows]) for name, values in encoded.items()}
            return self._model(**more).logits.float().softmax(dim=1)[:, self._label]

        return self._scores(encoded["input_ids"], score)


class Fluency(_Judge):
    def __init__(self, model: ModelFiles, device: str = "auto") -> None:
        from transformers import AutoModelForMaskedLM

        super().__init__(model, AutoModelForMaskedLM, device)
        with loading(model):  # the head runs on the masked places alone
            (self._head,) = (part for part in self._model.children() if part is not self._model.base_model)

    def _masked(self, sentence: str, other: str) -> list[tuple[list[int], list[int]]]:
        """The tokens of `sentence`, with the places of each word that `other` lacks, or that follows one it drops."""
        own, theirs = (_WORD.findall(text.lower()) for text in (sentence, other))
        edits = SequenceMatcher(None, theirs, own, autojunk=False).get_opcodes()
        changed = {
            word for kind, *_, start, end in edits if kind != "equal" for word in range(start, max(end, start + 1))
        }
        text = sentence[:1].upper() + sentence[1:].rstrip(" ?.") + "?"
        encoded = self._tokenizer(text, return_offsets_mapping=True, truncation=True, max_length=_LONGEST)
        found = []
        for word in (match for number, match in enumerate(_WORD.finditer(text)) if number in changed):
            spans = enumerate(encoded["offset_mapping"])
            if places := [place for place, (start, end) in spans if start < word.end() and end > word.start()]:
                found.append((encoded["input_ids"], places))
        return found

    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        """For the second of each pair, the log-probability of its least likely changed word, given all its others."""
        words = [(row, *one) for row, (old, new) in enumerate(pairs) for one in self._masked(new, old)]

        def score(ids: Tensor, rows: Sequence[int]) -> Tensor:
            line, place = ids.new_tensor([(at, one) for at, row in enumerate(rows) for one in words[row][2]]).T
            truth = ids[line, place]
            ids[line, place] = self._tokenizer.mask_token_id
            states = self._model.base_model(ids).last_hidden_state[line, place]
            shares = self._head(states).float().log_softmax(dim=1).gather(1, truth[:, None])[:, 0]
            return shares.new_zeros(len(rows)).index_add(0, line, shares)

        lowest = np.zeros(len(pairs))
        np.minimum.at(
            lowest, np.array([row for row, *_ in words], dtype=int), self._scores([ids for _, ids, _ in words], score)
        )
        return lowest
