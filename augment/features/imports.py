"""The `features` stage, from published files. `extraction` makes it from photos."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from unprior.augment.features.layouts.base import Ambiguous, Hints, Layout, Slot
from unprior.augment.features.layouts.recognition import recognise
from unprior.augment.features.settings import FeatureSettings
from unprior.augment.features.shards import SKIP_ADVICE, Found, Shard, checked, join_shards
from unprior.store.artifacts import Statistics
from unprior.store.images import image_id
from unprior.userio.errors import UserError
from unprior.userio.progress import progress
from unprior.userio.settings import SourceFile

BYTES_IN_A_SHARD = 32 << 20
_THREADS = 4  # decoding releases the interpreter's lock; more threads than this wait for the one that reads
_RECORDS_TO_CHECK = 8


def layouts_of(files: Sequence[SourceFile], settings: FeatureSettings) -> Sequence[tuple[Layout, str | None]]:
    """Each set of features in the files, with its source."""
    hints = Hints(settings.axes, settings.most_regions, [Path(file.path) for file in files])
    if found := [(layout, file.source) for file in files for layout in recognise(Path(file.path), hints)]:
        return found
    raise UserError(f"{files[0].path} only goes with a file of features. List that one under features.files.")


def _decoded(records: Iterable[Slot], source: str | None, skip_bad: bool) -> Iterator[Found | str]:
    for record in records:
        try:
            if raw := record.load():
                yield checked(raw, image_id(raw.name, source), record.where)
        except Ambiguous as error:
            raise UserError(f"{record.where}: {error}.") from None
        except (ValueError, TypeError, IndexError, OverflowError, UserError) as error:
            reason = str(error) if isinstance(error, UserError) else f"{record.where}: {str(error).rstrip('.')}"
            reason += "." * (not reason.endswith((".", "?")))
            if not skip_bad:
                raise UserError(f"{reason}\n{SKIP_ADVICE}") from None
            yield reason


def check_features(files: Sequence[SourceFile], settings: FeatureSettings) -> None:
    """Read the first records, so that a file of another kind is refused before any long work."""
    for layout, source in layouts_of(files, settings):
        if not list(_decoded(islice(layout.records(), _RECORDS_TO_CHECK), source, settings.bad_rows == "skip")):
            raise UserError(f"{layout.path} holds no features.")


def _in_shards(records: Iterable[Slot]) -> Iterator[tuple[list[Slot], int]]:
    batch, weight = [], 0
    for record in records:
        batch.append(record)
        if (weight := weight + record.weight) >= BYTES_IN_A_SHARD:
            yield batch, weight
            batch, weight = [], 0
    yield batch, weight


def import_features(
    files: Sequence[SourceFile], out: Path, shard_folder: Path, settings: FeatureSettings | None = None
) -> Statistics:
    """Stream files of any layout into `out`. Memory holds a few shards, whatever the files' size."""
    settings = settings or FeatureSettings()
    layouts, skip_bad = layouts_of(files, settings), settings.bad_rows == "skip"
    shards: list[Shard] = []
    writing: deque[Future[None]] = deque()
    with progress("features", sum(one.weight() for one, _ in layouts)) as advance, ThreadPoolExecutor(_THREADS) as pool:
        for layout, source in layouts:
            for records, weight in _in_shards(layout.records()):
                shards.append(Shard(shard_folder, str(len(shards))))
                if not shards[-1].is_done:
                    writing.append(pool.submit(shards[-1].write, _decoded(records, source, skip_bad)))
                if len(writing) > _THREADS:
                    writing.popleft().result()
                advance(weight)
        for future in writing:
            future.result()
        return join_shards(shards, out, skip_bad)
