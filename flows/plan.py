"""One `augment`: which stages the store has, which must be built, and the dataset that results."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from unprior.augment.columns import OwnStage
from unprior.augment.features.stage import FeaturesStage
from unprior.augment.questions.stage import QuestionsStage
from unprior.augment.saved_datasets import HUB_DATASET, fetch_dataset
from unprior.augment.shards import Runner, run_here
from unprior.augment.sources import MissingFiles, NotDownloaded, Sources
from unprior.augment.stage import Stage
from unprior.flows.estimate import describe_build
from unprior.flows.graph import GRAPHS, with_inputs
from unprior.flows.recipe import OTHER_TABLES, Recipe
from unprior.store.artifacts import Origin, Record
from unprior.store.datasets import Dataset, Samples
from unprior.store.features import Features
from unprior.store.images import check_coverage, match_images
from unprior.store.questions import DROPPED, SPLITS, Questions
from unprior.store.sharing.downloads import download
from unprior.store.store import Store
from unprior.train.devices import check_device
from unprior.train.plugins import imported_plugins
from unprior.userio.errors import UserError, suggest
from unprior.userio.files import FORMAT, digest
from unprior.userio.progress import confirm, say
from unprior.userio.settings import Table, flatten
from unprior.userio.sources import SourceChecksums

_COUNTED = ("questions", "split", "features")


class Plan:
    def __init__(self, recipe: Recipe, store: Store, stage: str | None = None, force: bool = False) -> None:
        """With `stage`, only that stage and what it needs. `force` runs it again, or else every stage."""
        recipe = replace(recipe, downloads=store.cache / "downloads")
        self.recipe, self.store = recipe, store
        self.earlier = store.find_dataset(recipe.name)
        self._checksums = SourceChecksums(store.cache)
        kinds: dict[str, Callable[..., Stage]] = {kind.name: kind for kind in GRAPHS[recipe.task]}
        kinds |= {name: partial(OwnStage, name, imported_plugins[one]) for name, one in recipe.table("stages").items()}
        if stage is not None and stage not in kinds:
            raise UserError(f"A {recipe.task} recipe has no stage {stage!r}. {suggest(stage, kinds)}")
        if foreign := set(recipe.tables) - {*kinds, *OTHER_TABLES}:
            raise UserError(f"A {recipe.task} recipe has no stage {min(foreign)!r}, so that table would do nothing.")
        self.stages: dict[str, Stage] = {}
        for name, kind in kinds.items():
            is_forced = force and stage in (None, name)
            pinned = self.earlier.revisions.get(name, {}) if self.earlier and not is_forced else {}
            self.stages[name] = kind(recipe, Sources(recipe, self._checksums, pinned), store, is_forced)
            if unknown := set(self.stages[name].inputs) - (self.stages.keys() - {name}):
                raise UserError(f"The stage {name} reads {min(unknown)!r}, which is not among those before it.")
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

    def survey(self, dry_run: bool = False, yes: bool = False) -> None:
        """Identify every needed stage's sources, and find what the store has.

        Downloads come last, and one at a time, so that a fault in an early, small one spares the large ones.
        """
        is_agreed = False
        while lacking := self._identify(remember=not dry_run, is_agreed=is_agreed):
            if not is_agreed and any(map(self.recipe.download_size, lacking)):
                say(describe_build(self.recipe, lacking, [self.stages[name] for name in self.needed], self.store))
                if not (dry_run or yes):
                    confirm("Download and build?", "Nothing was downloaded. To agree, add --yes (YES=1 in make).")
            elif not dry_run:
                if HUB_DATASET.fullmatch(url := str(self.recipe.url(lacking[0]))):
                    fetch_dataset(url, self.recipe.locate(lacking[0]))
                else:
                    download(url, self.recipe.downloads)
            if dry_run:
                break
            is_agreed = True
        for name in self.needed:
            self.look_up(name)

    def _identify(self, remember: bool, is_agreed: bool) -> list[str]:
        """Returns the files that must be downloaded first. All faults are reported together."""
        missing: list[str] = []
        faults: list[str] = []
        lacking: list[str] = []
        must_ask = False
        for name in self.needed:
            # Users who lack the files, or must agree to fetch them, need to hear that first, and with no network.
            self.stages[name].sources.offline = bool(missing) or must_ask
            try:
                with self._timing(name):
                    self._settings[name] = self.stages[name].identify()
            except MissingFiles as error:
                missing.append(str(error))
            except NotDownloaded as error:
                lacking += error.args
                must_ask = not is_agreed and any(map(self.recipe.download_size, lacking))
            except UserError as error:
                faults += [str(error)] * (not must_ask)
        if remember:
            self._checksums.save()
        if missing:
            raise UserError(
                f"The recipe {self.recipe.name!r} needs files that are not there:\n" + "\n".join(missing) + "\n"
                "Put them there, or name their folder with --data (DATA= in make). With no data, try `make demo`."
            )
        if faults:
            raise UserError("\n".join(faults))
        return lacking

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
                named = self.earlier.stages.get(name) if self.earlier else None
                if record := self.store.find(self._origin(name), prefer=named):
                    self.records[name] = record
        return name in self.records

    def why(self, name: str) -> str:
        """Why a pending stage would run."""
        stage, before = self.stages[name], self.earlier.stages.get(name) if self.earlier else None
        if stage.is_forced:
            return "it is forced"
        if name not in self._settings:
            return "its files are not downloaded yet"
        if not before:
            return "the dataset does not have it yet"
        old, new = (
            flatten(msgspec.json.decode(msgspec.json.encode(one)))
            for one in (before.origin.settings, self._settings[name])
        )
        reasons = ["this release builds it differently"] * (before.origin.revision != stage.revision)
        for key in (key for key in new | old if old.get(key) != new.get(key)):
            is_content = len(change := f"from {old.get(key)} to {new.get(key)}") > 60
            reasons.append(f"the content of {name}.{key} changed" if is_content else f"{name}.{key} changed {change}")
        for one in stage.inputs:
            if one not in self.records:
                reasons.append(f"{one} may change")
            elif self.records[one].version != before.origin.inputs.get(one):
                reasons.append(f"{one} changed")
        return "; ".join(reasons) or "its artifact is missing or damaged"

    def check(self) -> None:
        """All that the pending stages will need, before any long work. Users' own files come first."""
        last_source = next((name for name in reversed(self.pending) if name in _COUNTED), self.pending[0])
        for name in self.pending:
            with self._timing(name):
                check_device(self.recipe.table(name).get("device", "auto"))
                self.stages[name].check()
            if name == last_source:
                self._check_coverage()

    def core_seconds(self) -> float:
        """Estimate the pending stages' work, from the numbers of questions and images."""
        if "questions" not in self.needed:
            return 0
        questions = self._questions()
        counts = {
            "questions": len(questions),
            "training": len(questions),
            "images": len(set(questions.image_id.tolist())),
        }
        costs = filter(None, (self.stages[name].cost() for name in self.pending))
        return sum(cost.core_seconds * counts[cost.unit] for cost in costs)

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
        inputs = {one: self.store.open(self.records[one], thorough=True) for one in stage.inputs}
        with self._timing(name):
            self.records[name], is_new = self.store.build(
                self._origin(name), partial(stage.build, inputs), stage.is_forced, stage.declaration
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
                    if self.earlier and name in self.earlier.stages:
                        self._settings[name] = self.earlier.stages[name].origin.settings
                except UserError:
                    continue
                self.look_up(name)

    def _named(self) -> list[str]:
        return [name for name in self.earlier.stages if name in self.stages] if self.earlier else []

    def samples(self) -> Samples:
        if "split" not in self.records:
            return Samples()
        counted = {name: self.records[name] for name in _COUNTED if name in self.records}
        if (
            (earlier := self.earlier)
            and earlier.skip_missing == self.recipe.skip_missing
            and digest(counted) == digest({name: earlier.stages[name] for name in _COUNTED if name in earlier.stages})
        ):
            return earlier.samples
        if "features" not in self.needed and not self.recipe.skip_missing:
            counted.pop("features", None)  # a gap in features that were not asked for is the trainer's to report
        corpus = self.store.corpus(counted, self.recipe.skip_missing)
        train, val, test = (len(corpus.rows(split)) for split in SPLITS)
        left_out = int(np.sum((corpus.image_rows < 0) & (corpus.split != DROPPED)))
        return Samples(train, val, test, 4 * (train + val) if "paraphrases" in self.stages else 0, left_out)

    def dataset(self) -> Dataset:
        revisions = dict(self.earlier.revisions) if self.earlier else {}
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
            " ".join(filter(None, [self.recipe.note, *map(self.recipe.stage_notes.get, self.records)])),
            [name for stage in self.stages.values() if stage.name in self.records for name in stage.source_names()],
        )
