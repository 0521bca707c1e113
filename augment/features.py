"""The `features` stage: region vectors from published files, or from photos."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from unprior.augment.feature_shards import Found, Shard, checked, join_shards, repeated_image
from unprior.augment.hub import Pretrained
from unprior.augment.readers.bottom_up import parse_line, tsv_members
from unprior.augment.readers.photos import list_photos, open_photos
from unprior.store.archives import Member
from unprior.store.artifacts import Statistics
from unprior.store.errors import UserError
from unprior.store.images import ImageId, image_id
from unprior.store.progress import progress
from unprior.store.settings import Device, Files, Positive, Settings, SourceFile

LINES_IN_A_SHARD = 256
PHOTOS_IN_A_SHARD = 64


class FeatureSettings(Settings, frozen=True):
    files: Files = ()
    photos: Files = ()
    size: Annotated[int, msgspec.Meta(ge=32)] = 800
    regions: Positive = 36
    detector: str = "facebook/detr-resnet-50"
    missing: Literal["error", "skip"] = "error"
    device: Device = "auto"

    def __post_init__(self) -> None:
        if self.files and self.photos:
            raise ValueError("give `files` or `photos`, not both (`files = []` clears those of an extended recipe)")


def _parsed(member: Member, lines: Sequence[tuple[int, bytes]], source: str | None) -> Iterator[Found]:
    for number, line in lines:
        where = f"{member}, line {number}"
        try:
            regions = parse_line(line)
        except ValueError as error:
            raise UserError(f"{where}: {error}.") from None
        if regions:
            yield checked(regions, image_id(regions.id, source), where)


def check_feature_file(file: SourceFile) -> None:
    """Read the first lines, so that a file of another layout is refused before any long work."""
    for member in tsv_members(Path(file.path)):
        with member.open() as stream:
            if not list(_parsed(member, list(islice(enumerate(stream, 1), 8)), file.source)):
                raise UserError(f"{member} holds no features.")


def import_features(files: Sequence[SourceFile], out: Path, shard_folder: Path) -> Statistics:
    """Stream bottom-up TSV files into `out`."""
    parts = [(member, file.source) for file in files for member in tsv_members(Path(file.path))]
    shards: list[Shard] = []
    with progress("features", sum(member.size() for member, _ in parts)) as advance:
        for member, source in parts:
            with member.open() as stream:
                numbered = enumerate(stream, 1)
                while lines := list(islice(numbered, LINES_IN_A_SHARD)):
                    shards.append(Shard(shard_folder, str(len(shards))))
                    if not shards[-1].is_done:
                        shards[-1].write(list(_parsed(member, lines, source)))
                    advance(sum(len(line) for _, line in lines))
        return join_shards(shards, out)


def find_photos(folders: Sequence[SourceFile]) -> dict[ImageId, Member]:
    """Every photo in the folders and zips, sorted by id."""
    photos: dict[str, tuple[ImageId, Member]] = {}
    for folder in folders:
        for name, member in list_photos(Path(folder.path)).items():
            image = image_id(name, folder.source)
            if image.id in photos:
                raise repeated_image(image.id, photos[image.id][1], member)
            photos[image.id] = image, member
    return dict(photos[identifier] for identifier in sorted(photos))


def extract_features(
    photos: dict[ImageId, Member], settings: FeatureSettings, model: Pretrained, out: Path, shard_folder: Path
) -> Statistics:
    """Take each photo through the detector, into `out`."""
    from unprior.augment.detector import Detector

    def extracted(images: list[ImageId], advance: Callable[[int], None]) -> Iterator[Found]:
        for image, photo in zip(images, open_photos([photos[image] for image in images]), strict=True):
            yield checked(detect(image.id, photo), image, str(photos[image]))
            advance(1)

    detect = Detector(model, settings.size, settings.regions, settings.device)
    images, shards = list(photos), []
    with progress("features", len(images)) as advance:
        for start in range(0, len(images), PHOTOS_IN_A_SHARD):
            batch = images[start : start + PHOTOS_IN_A_SHARD]
            shards.append(Shard(shard_folder, str(start)))
            if shards[-1].is_done:
                advance(len(batch))
            else:
                shards[-1].write(list(extracted(batch, advance)))
        return join_shards(shards, out)
