"""The stage itself."""

from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from unprior.augment.features import boxes, extraction, imports
from unprior.augment.features.layouts.per_image import SUFFIXES
from unprior.augment.features.settings import FeatureSettings
from unprior.augment.hub import ModelFiles
from unprior.augment.saved_datasets import holds_tables
from unprior.augment.stage import Cost, Inputs, Stage
from unprior.readers.boxes.recognition import is_box_file, read_boxes
from unprior.store import stage_names
from unprior.store.artifacts import Statistics
from unprior.store.columns import Declaration
from unprior.store.images import ImageId, is_photo
from unprior.userio.archives import Member
from unprior.userio.arrow import is_shard
from unprior.userio.errors import UserError
from unprior.userio.settings import Table, source_files

_LABELLED = Declaration({"label": "label", "score": "number"}, axis="region")


class FeaturesStage(Stage):
    name = stage_names.FEATURES
    Settings = FeatureSettings

    def configure(self, table: Table) -> None:
        super().configure(table)
        if self.settings.boxes:
            self.declaration = _LABELLED
        self._named = source_files(self.settings.files or self.settings.boxes or self.settings.photos)
        self._files = [replace(file, path=str(self.recipe.locate(file.path))) for file in self._named]

    def is_wanted(self) -> bool:
        return self.recipe.has_features

    def source_names(self) -> list[str]:
        return [Path(file.path).name for file in self._files]

    @property
    def _key(self) -> str:
        """The key that names the model."""
        if self.settings.boxes:
            return "label_encoder"
        return "detector" if self.settings.encoder == "detr" else "encoder"

    @cached_property
    def _model(self) -> ModelFiles:
        advice = f"Set features.{self._key} to a folder that holds the model."
        return self.sources.model(getattr(self.settings, self._key), advice)

    @cached_property
    def photos(self) -> dict[ImageId, Member]:
        return extraction.find_photos(self._files, self.store.cache) if self.settings.photos else {}

    def cost(self) -> Cost:
        if self.settings.boxes:
            return Cost("images", 1e-4, 300)
        if self.settings.files:
            return Cost("images", 0.01, 36 * 2048 * 2)
        if self.settings.encoder != "detr":
            return Cost("images", 0.4, (1 + self.settings.grid**2) * 768 * 2, 0.01)
        area = (self.settings.detr_size / 800) ** 2
        return Cost("images", 5 * area, self.settings.most_regions * 2304 * 2, 0.01 + 0.03 * area)

    def hub_models(self) -> list[str]:
        return [] if self.settings.files else [getattr(self.settings, self._key)]

    def identify(self) -> Table:
        if not self._files:
            raise UserError("The recipe has no features. Under [features], give it photos, boxes or files.")
        self.sources.require([file.path for file in self._named])
        regions = self.settings.most_regions
        if self.settings.boxes:
            return {
                "boxes": [[self.sources.checksum(Path(file.path), is_box_file), file.source] for file in self._files],
                "label_encoder": self._model.revision,
                "regions": regions,
                "min_score": self.settings.min_score,
            }
        if self.settings.files:
            listed = [
                [
                    self.sources.checksum(layout.path, layout.reads),
                    *map(self.sources.checksum, layout.companions()),
                    source,
                ]
                + [layout.path.name] * (layout.path.suffix in SUFFIXES)  # which is then the image's id
                for layout, source in imports.layouts_of(self._files, self.settings)
            ]
            return {"files": listed, "regions": regions, "axes": self.settings.axes, "bad_rows": self.settings.bad_rows}
        listed = [
            [self.sources.checksum(path := Path(file.path), is_shard if holds_tables(path) else is_photo), file.source]
            for file in self._files
        ]
        skipping = {"bad_rows": "skip"} if self.settings.bad_rows == "skip" else {}
        return {"photos": listed} | self.settings.of_photos(self._model.revision) | skipping

    def check(self) -> None:
        if self.settings.files:
            imports.check_features(self._files, self.settings)
        elif self.settings.boxes:
            self._model.folder()
        else:
            extraction.check_photos(self.photos.values() if self.settings.bad_rows == "error" else ())
            self._model.folder()

    def build(self, inputs: Inputs, out: Path, shards: Path) -> Statistics:
        if self.settings.files:
            return imports.import_features(self._files, out, shards, self.settings)
        if self.settings.boxes:
            statistics = boxes.build_from_boxes(read_boxes(self._files), self.settings, self._model, out)
            return statistics | {self._key: self._model.name}
        earlier = self.earlier("photos", "bad_rows")
        statistics = extraction.extract_features(
            self.photos, self.settings, self._model, out, shards, self.runner, earlier
        )
        return statistics | {self._key: self._model.name}
