"""Sentence vectors."""

from collections.abc import Sequence

import numpy as np

from unprior.augment.batching import BatchSize
from unprior.augment.hub import Pretrained, loading
from unprior.train.devices import choose_device

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceEncoder:
    def __init__(self, model: Pretrained, device: str = "auto") -> None:
        from sentence_transformers import SentenceTransformer

        with loading(model) as folder:
            self._model = SentenceTransformer(str(folder), device=str(choose_device(device)), local_files_only=True)
        self._batch = BatchSize(128 if self._model.device.type == "cpu" else 2048)

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        """(sentences, width), each of unit length."""
        options = {"normalize_embeddings": True, "show_progress_bar": False}
        return self._batch.call(lambda size: self._model.encode(list(sentences), batch_size=size, **options))
