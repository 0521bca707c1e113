"""One `augment`: which stages the store has, which must be built, and the dataset that results."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from unprior.augment.shards import Runner, run_here
from unprior.flows.graph import GRAPHS, with_inputs
from unprior.flows.input_stages import FeaturesStage, QuestionsStage
from unprior.flows.recipe import Recipe
from unprior.flows.sources import MissingFiles, NotDownloaded, Sources
from unprior.store.artifacts import Origin, Record
from unprior.store.corpus import Corpus
from unprior.store.datasets import Dataset, Samples
from unprior.store.downloads import download
from unprior.store.errors import UserError, suggest
from unprior.store.features import Features
from unprior.store.files import FORMAT, digest
from unprior.store.images import check_coverage, match_images
from unprior.store.questions import DROPPED, SPLITS, Questions
from unprior.store.settings import Table
from unprior.store.sources import SourceChecksums
from unprior.store.store import Store
from unprior.train.devices import check_device

_COUNTED = ("questions", "split", "features")


class Plan:
    def __init__(self, recipe: Recipe, store: Store, stage: str | None = None, force: bool = False) -> None:
        """With `stage`, only that stage and what it needs. `force` runs it again, or else every stage."""
        recipe = replace(recipe, downloads=store.cache / "downloads")
        self.recipe, self.store = recipe, store
        self._earlier = store.find_dataset(recipe.name)
        self._checksums = SourceChecksums(store.cache)
        kinds = {kind.name: kind for kind in GRAPHS[recipe.task]}
        if stage is not None and stage not in kinds:
            raise UserError(f"A {recipe.task} recipe has no stage {stage!r}. {suggest(stage, kinds)}")
        if foreign := set(recipe.tables) - {*kinds, "train", "origins", "downloads"}:
            raise UserError(f"A {recipe.task} recipe has no stage {min(foreign)!r}, so that table would do nothing.")
        self.stages = {}
        for name, kind in kinds.items():
            is_forced = force and stage in (None, name)
            pinned = self._earlier.revisions.get(name, {}) if self._earlier and not is_forced else {}
            self.stages[name] = kind(recipe, Sources(recipe, self._checksums, pinned), store, is_forced)
        wanted = [stage] if stage else [name for name, one in self.stages.items() if one.is_wanted()]
        self.needed = with_inputs(wanted, self.stages)
        self.records: dict[str, Record] = {}
        self.built: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        self._settings: dict[str, Table] = {}

    @property
    def pending(self) -> list[str]:
        """Stages that the store lacks, and those that wait for them, which may turn out to be cached."""
        return [name for name in self.needed if name not in self.records]

    @contextmanager
    def _timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - start

    def survey(self, dry_run: bool = False) -> None:
        """Identify every needed stage's sources, and find what the store has. Downloads come last."""
        while (urls := self._identify(remember=not dry_run)) and not dry_run:
            for url in urls:
                download(url, self.recipe.downloads)
        for name in self.needed:
            self.look_up(name)

    def _identify(self, remember: bool) -> list[str]:
        """Returns the URLs that must be downloaded first. All faults are reported together."""
        missing: list[str] = []
        faults: list[str] = []
        urls: list[str] = []
        for name in self.needed:
            # Users who lack the files need to hear that first, and need no network for it.
            self.stages[name].sources.offline = bool(missing)
            try:
                with self._timing(name):
                    self._settings[name] = self.stages[name].identify()
            except MissingFiles as error:
                missing.append(str(error))
            except NotDownloaded as error:
                urls += error.args
            except UserError as error:
                faults.append(str(error))
        if remember:
            self._checksums.save()
        if missing:
            raise UserError(
                f"The recipe {self.recipe.name!r} needs files that are not there:\n" + "\n".join(missing) + "\n"
                "Put them there, or name their folder with --data (DATA= in make). With no data, try `make demo`."
            )
        if faults:
            raise UserError("\n".join(faults))
        return urls

    def _origin(self, name: str) -> Origin:
        stage = self.stages[name]
        return Origin(
            name, stage.revision, self._settings[name], {one: self.records[one].version for one in stage.inputs}
        )

    def look_up(self, name: str) -> bool:
        """Whether the store has the stage, made from the current inputs."""
        stage = self.stages[name]
        if not stage.is_forced and name in self._settings and all(one in self.records for one in stage.inputs):
            with self._timing(name):
                named = self._earlier.stages.get(name) if self._earlier else None
                if record := self.store.find(self._origin(name), prefer=named):
                    self.records[name] = record
        return name in self.records

    def check(self) -> None:
        """All that the pending stages will need, before any long work. Users' own files come first."""
        last_source = next((name for name in reversed(self.pending) if name in _COUNTED), self.pending[0])
        for name in self.pending:
            with self._timing(name):
                check_device(self.recipe.table(name).get("device", "auto"))
                self.stages[name].check()
            if name == last_source:
                self._check_coverage()

    def _questions(self) -> Questions:
        stage = self.stages["questions"]
        assert isinstance(stage, QuestionsStage)
        record = self.records.get("questions")
        return Questions.read(self.store.open(record).path) if record else stage.questions

    def _check_coverage(self) -> None:
        """Whether each image has features. A feature file must be read to know, so it is checked once imported."""
        stage = self.stages["features"]
        assert isinstance(stage, FeaturesStage)
        if not {"questions", "features"} <= set(self.needed):
            return
        if "features" in self.records:
            Features(self.store.open(self.records["features"])).rows_for(self._questions(), self.recipe.skip_missing)
        elif stage.photos:
            questions, ids = self._questions(), [image.id for image in stage.photos]
            rows = match_images(questions, ids, sum(image.bare for image in stage.photos))
            check_coverage(questions, rows, ids, self.recipe.skip_missing)

    def build(self, name: str, runner: Runner = run_here) -> None:
        stage = self.stages[name]
        stage.runner = runner
        inputs = {one: self.store.open(self.records[one]) for one in stage.inputs}
        with self._timing(name):
            self.records[name], is_new = self.store.build(
                self._origin(name), partial(stage.build, inputs), stage.is_forced
            )
        if is_new:
            self.built.add(name)
        if name == "features":
            self._check_coverage()

    def adopt_others(self) -> None:
        """Also name the stages that were not asked for, where the store has them from the current inputs.

        One whose source files are not here, as after a pull, stays as the dataset names it.
        """
        for name in with_inputs(
            [name for name, one in self.stages.items() if one.is_wanted()] + self._named(), self.stages
        ):
            stage = self.stages[name]
            if name not in self.needed and self.store.records(name) and set(stage.inputs) <= set(self.records):
                stage.sources.offline = True
                try:
                    self._settings[name] = stage.identify()
                except (MissingFiles, NotDownloaded):
                    if self._earlier and name in self._earlier.stages:
                        self._settings[name] = self._earlier.stages[name].origin.settings
                except UserError:
                    continue
                self.look_up(name)

    def _named(self) -> list[str]:
        return [name for name in self._earlier.stages if name in self.stages] if self._earlier else []

    def samples(self) -> Samples:
        if "split" not in self.records:
            return Samples()
        counted = {name: self.records[name] for name in _COUNTED if name in self.records}
        if (
            (earlier := self._earlier)
            and earlier.skip_missing == self.recipe.skip_missing
            and digest(counted) == digest({name: earlier.stages[name] for name in _COUNTED if name in earlier.stages})
        ):
            return earlier.samples
        if "features" not in self.needed and not self.recipe.skip_missing:
            counted.pop("features", None)  # a gap in features that were not asked for is the trainer's to report
        corpus = Corpus({name: self.store.open(one) for name, one in counted.items()}, self.recipe.skip_missing)
        train, val, test = (len(corpus.rows(split)) for split in SPLITS)
        left_out = int(np.sum((corpus.image_rows < 0) & (corpus.split != DROPPED)))
        return Samples(train, val, test, 4 * (train + val) if "paraphrases" in self.stages else 0, left_out)

    def dataset(self) -> Dataset:
        revisions = dict(self._earlier.revisions) if self._earlier else {}
        revisions |= {name: stage.sources.used for name, stage in self.stages.items() if name in self.records}
        return Dataset(
            FORMAT,
            self.recipe.name,
            self.recipe.task,
            {name: self.records[name] for name in self.stages if name in self.records},
            self.recipe.table("train"),
            self.recipe.skip_missing,
            self.samples(),
            {name: used for name, used in revisions.items() if used},
            self.recipe.arguments,
            self.recipe.note,
            [name for stage in self.stages.values() if stage.name in self.records for name in stage.source_names()],
        )
