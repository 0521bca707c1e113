"""Stages that compute columns question by question, in shards. A user's own stage is one."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.augment.stage import Inputs, Stage
from unprior.store.artifacts import Statistics
from unprior.store.columns import KINDS, Declaration
from unprior.store.corpus import Corpus
from unprior.store.questions import SPLITS
from unprior.store.tables import read_table, write_table
from unprior.train.plugins import source_hash
from unprior.userio import settings
from unprior.userio.errors import UserError
from unprior.userio.progress import progress
from unprior.userio.settings import Table, parse_settings


class ColumnStage:
    """A subclass declares its `columns`, and computes them. It is built once in each process that does shards."""

    columns: ClassVar[dict[str, str]]
    """The kind of each."""
    inputs: ClassVar[tuple[str, ...]] = ()
    """The stages that it reads, besides `questions`."""
    training_only: ClassVar[bool] = False
    """Whether only train and val need it."""
    shard_size: ClassVar[int] = 8192
    Settings: ClassVar[type[settings.Settings]] = settings.Settings

    def __init__(self, settings: Any, corpus: Corpus) -> None:
        self.settings, self.corpus = settings, corpus

    def compute(self, rows: np.ndarray) -> Mapping[str, Any]:
        """For each column, a value for each of those rows of `corpus.questions`."""
        raise NotImplementedError

    @classmethod
    def declaration(cls) -> Declaration:
        return msgspec.convert(
            {"columns": getattr(cls, "columns", None), "training_only": cls.training_only}, Declaration
        )


@dataclass(frozen=True)
class Computation:
    kind: type[ColumnStage]
    settings: Any
    artifacts: Inputs
    skip_missing: bool

    def __str__(self) -> str:
        return self.kind.__name__

    def load(self) -> ColumnStage:
        return self.kind(self.settings, Corpus(self.artifacts, self.skip_missing))

    def run(self, stage: ColumnStage, shard: tuple[Path, np.ndarray], advance: Advance) -> None:
        (path, rows), table = shard, {}
        computed = stage.compute(rows)
        for name, kind in stage.columns.items():
            try:
                if len(values := computed.get(name, ())) != len(rows):
                    raise ValueError(f"there are {len(values):,} for {len(rows):,} questions")
                table[name] = KINDS[kind].stored(values)
            except (ValueError, TypeError, OverflowError) as error:
                raise UserError(f"The values that {self} gave for {name!r} are no {kind} column: {error}.") from None
        write_table(whole := Path(tempfile.mkdtemp(dir=path.parent)), table)
        whole.replace(path.with_name(path.name + whole.name * path.exists()))  # a lost worker may have done it too
        advance(len(rows))


def build_columns(name: str, work: Computation, out: Path, shards: Path, run: Runner = run_here) -> Statistics:
    corpus, size = Corpus(work.artifacts, work.skip_missing), work.kind.shard_size
    rows = corpus.rows(*SPLITS[:2]) if work.kind.training_only else np.flatnonzero(corpus.image_rows >= 0)
    parts = {shards.absolute() / str(start): rows[start : start + size] for start in range(0, len(rows), size)}
    jobs = [Job((path, part), len(part)) for path, part in parts.items() if not path.exists()]
    absolute = {stage: replace(one, path=one.path.absolute()) for stage, one in work.artifacts.items()}
    with progress(name, len(rows), len(rows) - sum(job.weight for job in jobs)) as advance:
        run(replace(work, artifacts=absolute), jobs, advance)
        tables = list(map(read_table, parts))
        joined = {
            column: KINDS[kind].joined([one[column] for one in tables]) for column, kind in work.kind.columns.items()
        }
        write_table(out, {"question_id": corpus.questions.question_id[rows], **joined})
    return {"questions": len(rows)}


class OwnStage(Stage):
    """A user's `ColumnStage`, under the name that a recipe gives it."""

    def __init__(self, name: str, kind: Any, *arguments: Any) -> None:
        if not isinstance(kind, type) or not issubclass(kind, ColumnStage):
            raise UserError(f"stages.{name} is no stage: it must be a subclass of unprior.ColumnStage.")
        if not issubclass(kind.Settings, settings.Settings):
            raise UserError(f"stages.{name}: its Settings must be a subclass of unprior.StageSettings.")
        try:
            self.name, self.declaration = name, kind.declaration()
        except msgspec.ValidationError as error:
            raise UserError(f"stages.{name}: {error}. Its columns map names to kinds: {', '.join(KINDS)}.") from None
        self.kind: Any = kind
        self.inputs = tuple(dict.fromkeys(("questions", *["split"] * kind.training_only, *kind.inputs)))
        super().__init__(*arguments)

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, self.kind.Settings, self.name)

    def identify(self) -> Table:
        """A setting that names a file stands for that file's content too."""
        table = {key: value for key, value in self.settings.as_table().items() if key != "device"}
        files = {key: self.sources.file(one) for key, one in table.items() if self._is_file(one)}
        return table | files | {"source code": source_hash(self.kind)}

    def _is_file(self, value: object) -> bool:
        return isinstance(value, str) and os.path.isfile(self.recipe.locate(value))

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        named = {key: one for key, one in self.settings.as_table().items() if self._is_file(one)}
        located = {key: str(self.recipe.locate(one).absolute()) for key, one in named.items()}
        work = Computation(
            self.kind, msgspec.structs.replace(self.settings, **located), inputs, self.recipe.skip_missing
        )
        return build_columns(self.name, work, out, shards, self.runner)
