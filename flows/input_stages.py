"""The stages that read users' files, and the split."""

from functools import cached_property
from pathlib import Path

import msgspec

from unprior.augment import extraction, features, vectors
from unprior.augment.hub import Pretrained
from unprior.augment.questions import QuestionSettings, build_questions, read_questions
from unprior.augment.readers.ids import read_ids
from unprior.augment.readers.photos import open_photo
from unprior.augment.split import SplitSettings, build_split
from unprior.flows.stage import Inputs, Stage
from unprior.store.archives import Member
from unprior.store.artifacts import Statistics
from unprior.store.errors import UserError
from unprior.store.images import ImageId, is_photo
from unprior.store.questions import SPLITS, Questions
from unprior.store.settings import SourceFile, Table, parse_settings, source_files


class QuestionsStage(Stage):
    name = "questions"
    kind = QuestionSettings

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, self.kind, self.name)

    def identify(self) -> Table:
        if not self.settings.train:
            raise UserError(
                f'The recipe {self.recipe.name!r} names no questions. Write one with extends = "{self.recipe.task}" '
                'and [questions] train = ["your-file.csv"], or try `make demo`.'
            )
        self.sources.require([file.path for side in SPLITS for file in self.settings.files(side)])
        files = {
            side: [[self.sources.file(file.path), file.source] for file in self.settings.files(side)] for side in SPLITS
        }
        return msgspec.to_builtins(self.settings) | files

    def source_names(self) -> list[str]:
        return [self.recipe.locate(file.path).name for side in SPLITS for file in self.settings.files(side)]

    @cached_property
    def questions(self) -> Questions:
        return read_questions(self.settings, self.recipe.locate)

    def check(self) -> None:
        _ = self.questions

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        statistics = build_questions(self.questions, out)
        del self.questions
        return statistics


class SplitStage(Stage):
    name = "split"
    inputs = ("questions",)
    kind = SplitSettings

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, self.kind, self.name)

    def identify(self) -> Table:
        listed = self.settings.test_ids
        return msgspec.to_builtins(self.settings) | {"test_ids": listed and self.sources.file(listed)}

    @cached_property
    def _test_ids(self) -> set[int] | None:
        return read_ids(self.recipe.locate(self.settings.test_ids)) if self.settings.test_ids else None

    def check(self) -> None:
        _ = self._test_ids

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        return build_split(Questions.read(inputs["questions"].path), self.settings, out, self._test_ids)


class FeaturesStage(Stage):
    name = "features"

    def configure(self, table: Table) -> None:
        self.settings = parse_settings(table, features.FeatureSettings, self.name)
        self._named = source_files(self.settings.files or self.settings.photos)
        self._files = [SourceFile(str(self.recipe.locate(file.path)), file.source) for file in self._named]

    def is_wanted(self) -> bool:
        return self.recipe.has_features

    def source_names(self) -> list[str]:
        return [Path(file.path).name for file in self._files]

    @cached_property
    def _detector(self) -> Pretrained:
        return self.sources.model(self.settings.detector, "Set features.detector to a folder that holds the model.")

    @cached_property
    def photos(self) -> dict[ImageId, Member]:
        return extraction.find_photos(self._files) if self.settings.photos else {}

    def identify(self) -> Table:
        if not self._files:
            raise UserError("The recipe has no features. Give it [features] files = [...] or photos = [...].")
        self.sources.require([file.path for file in self._named])
        size, regions = self.settings.size, self.settings.regions
        if self.settings.files:
            listed = [
                [
                    self.sources.checksum(layout.path, layout.reads),
                    *map(self.sources.checksum, layout.companions()),
                    source,
                ]
                + [layout.path.name] * (layout.path.suffix in (".npz", ".npy", ".pth"))  # which is then the image's id
                for layout, source in features.layouts_of(self._files, self.settings)
            ]
            return {"files": listed, "regions": regions, "axes": self.settings.axes, "bad_rows": self.settings.bad_rows}
        listed = [[self.sources.checksum(Path(file.path), is_photo), file.source] for file in self._files]
        return {"photos": listed, "detector": self._detector.revision, "size": size, "regions": regions}

    def check(self) -> None:
        if self.settings.files:
            features.check_features(self._files, self.settings)
        else:
            for photo in self.photos.values():
                open_photo(photo, decode=False)
            self._detector.folder()

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        if self.settings.files:
            return features.import_features(self._files, out, shards, self.settings)
        statistics = extraction.extract_features(self.photos, self.settings, self._detector, out, shards, self.runner)
        return statistics | {"detector": self._detector.name}


class VectorsStage(Stage):
    name = "vectors"

    def configure(self, table: Table) -> None:
        self._glove = parse_settings(table, vectors.VectorSettings, self.name).glove
        self._is_named = "glove" in table

    def is_wanted(self) -> bool:
        """The default, a large download, is fetched only where a model will read it."""
        return self._is_named or (self.recipe.task == "vqa" and self.recipe.has_features)

    @cached_property
    def _repository(self) -> Pretrained:
        advice = 'Set vectors.glove to a GloVe file, or to "none" to start every word from random numbers.'
        return self.sources.model(vectors.GLOVE_REPOSITORY, advice, probe=".gitattributes")

    def _path(self) -> Path | None:
        if self._glove in vectors.GLOVE_SETS:
            return self._repository.file(vectors.GLOVE_SETS[self._glove])
        return None if self._glove == "none" else self.recipe.locate(self._glove)

    def identify(self) -> Table:
        if self._glove in vectors.GLOVE_SETS:
            return {"glove": self._glove, "revision": self._repository.revision}
        return {"glove": "none" if self._glove == "none" else self.sources.file(self._glove)}

    def check(self) -> None:
        if path := self._path():
            vectors.read_glove(vectors.glove_member(path), most_lines=100)

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        return vectors.build_vectors(self._path(), out)
