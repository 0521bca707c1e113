"""Work that comes in shards, each of which leaves its result in a file, so that any process can do any of them."""

import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from unprior.userio.progress import say

Advance = Callable[[int], None]


class Job(NamedTuple):
    shard: Any
    """What `Work.run` needs to know of it. Paths are absolute."""
    weight: int
    """Its share of the progress bar."""


class Work(Protocol):
    """A small description of a stage's work, which can be sent to another machine."""

    def load(self) -> Any:
        """The models, and whatever else all shards use."""

    def run(self, loaded: Any, shard: Any, advance: Advance) -> None: ...


Runner = Callable[[Work, Sequence[Job], Advance], None]


def run_here(work: Work, jobs: Sequence[Job], advance: Advance) -> None:
    if jobs:
        loaded = work.load()
        for job in jobs:
            work.run(loaded, job.shard, advance)


_loaded: dict[str, Any] = {}
_one_at_a_time = threading.Lock()


def run_on_worker(token: str, packed: bytes, path: Sequence[str], job: Job) -> int:
    """One shard, in a process that keeps what it loaded until a shard comes with another `token`."""
    with _one_at_a_time:  # a shard uses all of the process's cores
        sys.path += [folder for folder in path if folder not in sys.path]  # where a user's own stage is
        work = pickle.loads(packed)
        if token not in _loaded:
            _loaded.clear()
            say(f"unprior: loading for {getattr(work, 'kind', type(work)).__name__}")
            _loaded[token] = work.load()
        work.run(_loaded[token], job.shard, lambda _: None)
    return job.weight
