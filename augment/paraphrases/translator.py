"""One direction of translation, decoded by CTranslate2."""

import ctypes
import shutil
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from unprior.augment.batching import BatchSize
from unprior.augment.hub import ModelFiles, loading
from unprior.train.devices import cores
from unprior.userio.errors import UserError
from unprior.userio.progress import say_once

LANGUAGES = {"en": "English", "fr": "French", "de": "German"}
_CUBLAS = "libcublas.so.12"
_LONGEST_INPUT = 200  # tokens; Marian has 512 positions, and the output may be twice the input


def _in_another_thread(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Opening a model sets the calling thread's OpenMP count to 1, which would leave torch with one core for good."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments, **options).result()


def _converted(model: ModelFiles, folder: Path, precision: str, cache: Path) -> Path:
    """The model in CTranslate2's format, converted once."""
    import ctranslate2

    target = cache / "ctranslate2" / f"{model.revision}-{precision}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            unfinished = Path(f"{target}.partial")
            shutil.rmtree(unfinished, ignore_errors=True)
            ctranslate2.converters.TransformersConverter(str(folder)).convert(str(unfinished), quantization=precision)
            unfinished.rename(target)
    return target


def _has_cublas() -> bool:
    """CTranslate2's wheels load CUDA 12's cuBLAS at the first product, by name, whichever CUDA torch came with."""
    for place in (
        _CUBLAS,
        *(path for folder in sys.path for path in Path(folder).glob(f"nvidia/cublas/lib/{_CUBLAS}")),
    ):
        with suppress(OSError):
            return bool(ctypes.CDLL(str(place), ctypes.RTLD_GLOBAL))
    return False


def translation_device(name: str) -> str:
    """What CTranslate2 can use of that device: "cpu", "cuda" or "cuda:N"."""
    import ctranslate2

    if name == "cpu" or (name == "auto" and not ctranslate2.get_cuda_device_count()):
        return "cpu"
    if _has_cublas():
        return name.replace("auto", "cuda")
    advice = (
        f"CTranslate2 needs {_CUBLAS} for the GPU, which is not installed. `pip install nvidia-cublas-cu12` adds it."
    )
    if name != "auto":
        raise UserError(advice)
    say_once(f"Warning: translating on the CPU. {advice}")
    return "cpu"


class Translator:
    def __init__(self, model: ModelFiles, direction: str, precision: str, device: str, cache: Path) -> None:
        """`direction` is such as "en-fr". A T5 model is told it in words; a Marian model knows only one."""
        import ctranslate2
        from transformers import AutoConfig, AutoTokenizer

        kind, _, index = translation_device(device).partition(":")
        self._batch = BatchSize(32 if kind == "cpu" else 512)
        with loading(model) as folder, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Recommended: pip install sacremoses")
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            source, target = (LANGUAGES[code] for code in direction.split("-"))
            is_t5 = AutoConfig.from_pretrained(folder).model_type == "t5"
            self._prompt = f"translate {source} to {target}: " if is_t5 else ""
            self._prompt_length = len(self._tokenizer.tokenize(self._prompt.strip()))
            self._folder = _converted(model, folder, precision, cache)
            self._open = partial(
                _in_another_thread,
                ctranslate2.Translator,
                device=kind,
                device_index=int(index or 0),
                compute_type=precision,
                inter_threads=cores() if kind == "cpu" else 1,
                intra_threads=1,
                max_queued_batches=-1,
            )
            self._engine, self._is_restricted = self._open(str(self._folder)), False

    def restrict(self, commonest: int, texts: Sequence[str]) -> None:
        """From now on, write only the vocabulary's `commonest` tokens and those of `texts`.

        The output layer is nearly half of a decoding step. CTranslate2 reads such a list only as it opens a model,
        which takes a twentieth of a second.
        """
        encoded = self._tokenizer(text_target=[*texts, *map(str.lower, texts)])["input_ids"]
        ids = set(range(min(commonest, len(self._tokenizer)))).union(*encoded)
        with tempfile.TemporaryDirectory() as folder:
            for file in self._folder.iterdir():
                Path(folder, file.name).symlink_to(file.absolute())
            Path(folder, "vmap.txt").write_text(
                "\t" + " ".join(self._tokenizer.convert_ids_to_tokens(sorted(ids))), "utf-8"
            )
            self._engine, self._is_restricted = self._open(folder), True

    def translate(self, texts: Sequence[str], beams: int, advance: Callable[[int], None]) -> list[list[str]]:
        """The `beams` best translations of each text.

        A batch holds inputs of one length. So nothing is padded, and the cap on the output's length, which stops a
        model that rambles, depends on the text alone.
        """
        return self._batch.call(lambda size: self._translate(texts, beams, size, advance))

    def _translate(
        self, texts: Sequence[str], beams: int, size: int, advance: Callable[[int], None]
    ) -> list[list[str]]:
        prompts = [self._prompt + text for text in texts]
        encoded = self._tokenizer(prompts, truncation=True, max_length=_LONGEST_INPUT)["input_ids"] if texts else []
        by_length = defaultdict(list)
        for row, ids in enumerate(encoded):
            by_length[len(ids)].append(row)
        pending: list[tuple[int, Any]] = []
        for length, rows in sorted(by_length.items(), reverse=True):
            results = self._engine.translate_batch(
                [self._tokenizer.convert_ids_to_tokens(encoded[row]) for row in rows],
                beam_size=beams,
                num_hypotheses=beams,
                max_decoding_length=2 * (length - self._prompt_length) + 6,
                max_batch_size=size,
                use_vmap=self._is_restricted,
                asynchronous=True,
            )
            pending += zip(rows, results, strict=True)
        translations: list[list[str]] = [[] for _ in texts]
        for row, result in pending:
            hypotheses = [self._tokenizer.convert_tokens_to_ids(tokens) for tokens in result.result().hypotheses]
            decoded = self._tokenizer.batch_decode(hypotheses, skip_special_tokens=True)
            translations[row] = [text.strip() for text in decoded]
            advance(1)
        return translations
