"""Pretrained encoders of sentences and of words."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from unprior.augment.batching import BatchSize, chunks, in_batches, on_each_core
from unprior.augment.hub import ModelFiles, load_weights, loading, model_type
from unprior.train.devices import choose_device, choose_dtype

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceEncoder:
    def __init__(self, model: ModelFiles, device: str = "auto", precision: str = "float32") -> None:
        from sentence_transformers import SentenceTransformer

        place = choose_device(device)
        with loading(model) as folder:
            self._model = SentenceTransformer(
                str(folder),
                device=str(place),
                local_files_only=True,
                model_kwargs={"dtype": choose_dtype(precision, place)},
            )
        self._batch = BatchSize(128 if self._model.device.type == "cpu" else 2048)

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        """Return (sentences, width), each of unit length. A batch holds one length, so nothing is padded."""
        from torch.nn.functional import normalize

        def encode(batch: list[str]) -> np.ndarray:
            vectors = self._model.encode(batch, batch_size=len(batch), convert_to_tensor=True, show_progress_bar=False)
            return normalize(vectors.float(), dim=-1).cpu().numpy()

        tokens = dict(zip(sentences, self._model.tokenizer(list(sentences))["input_ids"], strict=True))
        return np.stack(in_batches(encode, sentences, self._batch, alike=lambda sentence: len(tokens[sentence])))


class SiglipWords:
    """SigLIP's vector of "a photo of WORD.", which can be compared with its vectors of photos."""

    def __init__(self, model: ModelFiles, device: str = "auto") -> None:
        from transformers import AutoTokenizer, SiglipTextModel

        self._device, self._lock = choose_device(device), threading.Lock()  # a tokenizer serves one thread at a time
        with loading(model) as folder:
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            dtype = choose_dtype("auto", self._device)
            self._model = load_weights(SiglipTextModel, folder, dtype=dtype).eval().to(self._device)

    def _encode(self, words: Sequence[str]) -> np.ndarray:
        import torch

        # It reads the last position, and was trained with all of them filled: less padding gives other vectors.
        options = {
            "padding": "max_length",
            "truncation": True,
            "max_length": self._model.config.max_position_embeddings,
        }
        with self._lock:
            ids = self._tokenizer([f"a photo of {word}." for word in words], return_tensors="pt", **options).input_ids
        with torch.inference_mode():
            vectors = self._model(input_ids=ids.to(self._device)).pooler_output.float()
        return torch.nn.functional.normalize(vectors, dim=1).cpu().numpy()

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        is_cpu = self._device.type == "cpu"
        return np.concatenate(
            list((on_each_core if is_cpu else map)(self._encode, chunks(words, 16 if is_cpu else 256)))
        )


def open_word_encoder(model: ModelFiles, device: str) -> Callable[[Sequence[str]], np.ndarray]:
    return (SiglipWords if model_type(model).startswith("siglip") else SentenceEncoder)(model, device)
