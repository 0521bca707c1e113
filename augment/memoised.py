"""Doing expensive work once for each distinct item: in shards that survive a crash, here or on a cluster."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.userio.files import digest, replacing
from unprior.userio.progress import progress

Key = str | int
_SUFFIX = ".shard"
_OFFSET = struct.Struct("<Q")


class Work:
    """What `memoised_map` does. A subclass is a small frozen dataclass, so that it can be sent to a worker."""

    value_type: ClassVar[Any] = Any
    """The type of a value: anything that msgspec decodes, with `np.ndarray` (of numbers) allowed at any depth."""
    shard_size: int = 1024

    def load(self) -> Any:
        """Open the models. A process calls it once, and only if it has something to compute."""

    def compute(self, loaded: Any, items: Sequence[Any], advance: Advance) -> Iterable[Any]:
        """Give a value for each item of a shard, in order. It may `advance` the bar by the items' weights."""
        raise NotImplementedError

    def weight(self, item: Any) -> int:
        return 1

    def is_full(self, weight: int) -> bool:
        """Tell whether items of that weight make a shard."""
        return weight >= self.shard_size

    def summary(self, value: Any) -> Any:
        """Give a few facts about a large value, which `Results.summary` then has without reading the value."""


def _encode_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    if not isinstance(array, np.ndarray) or array.dtype.hasobject:
        raise TypeError(f"a shard cannot hold {array!r:.100}")
    return array.dtype.str, array.shape, memoryview(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _decode_array(_: type, parts: Any) -> np.ndarray:
    dtype, shape, content = parts
    return np.frombuffer(content, dtype).reshape(shape)


class _Entry(NamedTuple):
    key: Key
    start: int
    length: int
    summary: Any


def _write_shard(path: Path, keys: Sequence[Key], values: Iterable[Any], work: Work) -> None:
    """Write the values one by one, then an index of them, then where the index starts."""
    encoder, index = msgspec.msgpack.Encoder(enc_hook=_encode_array), []
    with replacing(path) as temporary, temporary.open("wb") as file:
        for key, value in zip(keys, values, strict=True):
            index.append(_Entry(key, file.tell(), file.write(encoder.encode(value)), work.summary(value)))
        end = _OFFSET.pack(file.tell())
        file.write(encoder.encode(index) + end)


def _read_index(path: Path) -> list[_Entry]:
    with path.open("rb") as file:
        file.seek(-_OFFSET.size, os.SEEK_END)
        (start,) = _OFFSET.unpack(file.read())
        file.seek(start)
        return msgspec.msgpack.decode(file.read()[: -_OFFSET.size], type=list[_Entry])


class Results(Mapping[Any, Any]):
    """The values in a folder of shards. Each is read when it is asked for, so together they may exceed memory."""

    def __init__(self, folder: Path, value_type: Any) -> None:
        self._decoder = msgspec.msgpack.Decoder(value_type, dec_hook=_decode_array)
        paths = sorted(folder.glob(f"[!.]*{_SUFFIX}"))
        self._places = {entry.key: (path, entry) for path in paths for entry in _read_index(path)}

    def __getitem__(self, key: Key) -> Any:
        path, entry = self._places[key]
        with path.open("rb") as file:
            file.seek(entry.start)
            return self._decoder.decode(file.read(entry.length))

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def summary(self, key: Key) -> Any:
        return self._places[key][1].summary


@dataclass(frozen=True)
class Memo(Mapping[Any, Any]):
    """A value for each distinct key, in the order of the items. It lasts as long as the folder of shards."""

    _keys: dict[Key, None]
    _known: Mapping[Any, Any]
    _results: Results
    _work: Work
    reused: int
    """How many of the values were known."""
    computed: int
    """How many were computed by this call. The rest were in the shards of a build that was cut off."""

    def __getitem__(self, key: Key) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._known[key] if key in self._known else self._results[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def summary(self, key: Key) -> Any:
        """Return `Work.summary` of a value, as plain lists, dicts and scalars."""
        if key in self._known:
            return msgspec.msgpack.decode(msgspec.msgpack.encode(self._work.summary(self[key]), enc_hook=_encode_array))
        return self._results.summary(key)


class _Shard(NamedTuple):
    path: Path
    keys: list[Key]
    items: list[Any]


@dataclass(frozen=True)
class _Sharded:
    """A `Work` as a runner takes it."""

    work: Work

    def __str__(self) -> str:
        return getattr(self.work, "name", type(self.work).__name__)

    def load(self) -> Any:
        return self.work.load()

    def run(self, loaded: Any, shard: _Shard, advance: Advance) -> None:
        left = sum(map(self.work.weight, shard.items))

        def counted(amount: int) -> None:
            nonlocal left
            left -= amount
            advance(amount)

        _write_shard(shard.path, shard.keys, self.work.compute(loaded, shard.items, counted), self.work)
        advance(left)


def _jobs(pairs: Iterable[tuple[Key, Any]], work: Work, folder: Path) -> Iterator[Job]:
    def job() -> Job:
        return Job(_Shard(folder / f"{digest(keys)}{_SUFFIX}", keys, items), weight)

    keys: list[Key] = []
    items: list[Any] = []
    weight = 0
    for key, item in pairs:
        keys.append(key)
        items.append(item)
        weight += work.weight(item)
        if work.is_full(weight):
            yield job()
            keys, items, weight = [], [], 0
    if keys:
        yield job()


def memoised_map(
    items: Iterable[Any],
    work: Work,
    shards: Path,
    *,
    label: str,
    key: Callable[[Any], Key] | None = None,
    known: Mapping[Any, Any] | None = None,
    run: Runner = run_here,
    total: int | None = None,
) -> Memo:
    """Compute a value for each distinct key that neither `known` nor the folder `shards` holds.

    An item is its own key, unless `key` gives one. Items go into shards in the order given. With `total`, the weight
    of them all, they are read only as they are needed. Two calls in one stage each need a folder of their own.
    """
    known = {} if known is None else known
    shards = shards.absolute()
    shards.mkdir(parents=True, exist_ok=True)
    stored, seen = Results(shards, work.value_type), dict[Key, None]()
    if total is None:
        items = list(items)
        total = sum(map(work.weight, items))

    def lacking(advance: Advance) -> Iterator[tuple[Key, Any]]:
        spared = 0
        for item in items:
            name = key(item) if key else item
            is_new = name not in seen and name not in known and name not in stored
            seen[name] = None
            if not is_new:
                spared += work.weight(item)
                continue
            if spared:
                advance(spared)
                spared = 0
            yield name, item

    with progress(label, total) as advance:
        run(_Sharded(work), _jobs(lacking(advance), work, shards), advance)
    results = Results(shards, work.value_type)
    reused = sum(name in known for name in seen)
    return Memo(seen, known, results, work, reused=reused, computed=len(results) - len(stored))
