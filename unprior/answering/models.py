"""Asking a model that takes photos. Its answers are kept as they come, so an audit resumes."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL.Image import Image

from unprior.augment.batching import chunks
from unprior.augment.features.photos import open_photo
from unprior.augment.hub import ModelFiles
from unprior.eval.audit.model import Answers
from unprior.eval.audit.probes import BLIND, Probes
from unprior.output.drawing import PhotoIndex, grey_photo
from unprior.readers.cells import as_text
from unprior.store import locks
from unprior.store.corpus import Corpus
from unprior.train.plugins import import_plugin, imported_plugins, is_plugin
from unprior.userio.archives import Member
from unprior.userio.errors import UserError
from unprior.userio.files import checksum, digest
from unprior.userio.progress import progress, say

Ask = Callable[[list[Image], list[str]], Sequence[str]]
Photos = Mapping[int, Member]
"""By the row of a question."""
_BATCH = 8


def photos_for(corpus: Corpus, probes: Probes, folders: Sequence[Path], cache: Path) -> Photos:
    rows = np.setdiff1d(np.concatenate([asked.shown for asked in probes.values()]), [BLIND])
    found = PhotoIndex(folders, cache).of(corpus.questions.take(rows))
    return {row: found[corpus.questions.image_id[row]] for row in rows.tolist()}


def label_of(model: Any) -> str:
    return model if isinstance(model, str) else f"{model.__module__}:{getattr(model, '__qualname__', 'model')}"


def _open(model: Any, device: str) -> tuple[Callable[[], Ask], str]:
    """How to load it, and what stands for its content. Nothing does for a function that was handed over in Python."""
    if isinstance(model, str) and (not is_plugin(model) or Path(model).is_dir()):
        from unprior.answering.pretrained import Pretrained

        (files := ModelFiles.named(model)).folder()
        return lambda: Pretrained(files, device), files.revision
    import_plugin(model)
    if not callable(function := imported_plugins[model] if isinstance(model, str) else model):
        raise UserError(f"{model} is no function. It must take a list of PIL images and a list of questions.")
    source = getattr(inspect.getmodule(function), "__file__", None) if isinstance(model, str) else None
    return lambda: function, checksum(Path(source)) if source else ""


def _checked(ask: Ask, photos: list[Image], questions: list[str]) -> list[str]:
    answers = ask([photo.copy() for photo in photos], list(questions))
    if isinstance(answers, str) or answers is None or len(answers := list(answers)) != len(questions):
        raise ValueError(f"it must return a list with an answer for each question, and returned {answers!r:.80}")
    if any(answer is None for answer in answers):
        raise ValueError("its answer is None")
    return [as_text(answer.item() if isinstance(answer, np.generic) else answer, "answer") for answer in answers]


class _Kept:
    """A model's answers, a line for each. Those of an audit that was cut off also serve its mended code."""

    def __init__(self, folder: Path, version: str, is_code: bool, fresh: bool) -> None:
        self._path, self._unfinished, self._lasts = (
            folder / f"{version}-answers.jsonl",
            folder / "unfinished",
            bool(version),
        )
        if is_code and self._unfinished.exists():
            earlier = folder / Path(self._unfinished.read_text()).name
            if earlier != self._path and earlier.exists() and not fresh:
                say("The model's code has changed since its audit was cut off; the answers so far still count.")
                earlier.replace(self._path)
        if fresh:
            self._path.unlink(missing_ok=True)
        self._unfinished.write_text(self._path.name)
        self.answers: dict[str, str] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(msgspec.DecodeError):  # a killed process leaves half a line
                self.answers |= msgspec.json.decode(line, type=dict[str, str])

    def add(self, answers: dict[str, str]) -> None:
        self.answers |= answers
        with self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(answers))

    def finish(self) -> None:
        self._unfinished.unlink()
        if not self._lasts:
            self._path.unlink(missing_ok=True)


def ask_model(
    model: Any, corpus: Corpus, probes: Probes, photos: Photos, cache: Path, device: str, fresh: bool
) -> Answers:
    load, version = _open(model, device)
    contents = {photo: hashlib.sha256(photo.read()).hexdigest() for photo in set(photos.values())}
    keys: dict[str, list[str]] = {kind: [] for kind in probes}
    wanted: dict[str, tuple[Member | None, str, int]] = {}
    for kind, asked in probes.items():
        for row, shown, text in zip(asked.rows.tolist(), asked.shown.tolist(), asked.texts, strict=True):
            keys[kind].append(key := digest([shown != BLIND and contents[photos[shown]], text]))
            wanted.setdefault(key, (photos.get(shown), text, row))
    opened = lru_cache(_BATCH)(lambda photo: open_photo(photo) if photo else grey_photo())
    folder = cache / "answers" / digest(label_of(model))

    def answer(ask: Ask, batch: Sequence[str]) -> None:
        shown, texts = [opened(wanted[key][0]) for key in batch], [wanted[key][1] for key in batch]
        try:
            found = _checked(ask, shown, texts)
        except Exception as error:  # the user's own code may raise anything
            if len(batch) == 1:
                photo, text, row = wanted[batch[0]]
                raise UserError(
                    f"{label_of(model)} failed on question {corpus.questions.take(np.array([row])).ids()[0]}, "
                    f"{text!r}, with {photo or 'the grey photo'}: {error!r}\n"
                    f"{len(wanted.keys() & kept.answers.keys()):,} answers are kept; the same command resumes."
                ) from error
        else:
            return kept.add(dict(zip(batch, found, strict=True)))
        for key in batch:
            answer(ask, [key])

    with locks.exclusive(folder / ".lock", waiting_for=label_of(model)):
        kept = _Kept(folder, version, is_plugin(model), fresh)
        todo = sorted(wanted.keys() - kept.answers.keys(), key=lambda key: (str(wanted[key][0]), key))
        if known := len(wanted) - len(todo):
            say(f"{known:,} of the {len(wanted):,} answers are from an earlier audit; --fresh asks them again.")
        if todo:
            ask = load()
            with progress("audit", len(wanted), known) as advance:
                for batch in chunks(todo, _BATCH):
                    answer(ask, batch)
                    advance(len(batch))
        kept.finish()
    return {kind: [kept.answers[key] for key in own] for kind, own in keys.items()}
