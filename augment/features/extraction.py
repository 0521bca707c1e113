"""The `features` stage, from photos."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unprior.augment.batching import chunks
from unprior.augment.features.encoders.choice import open_encoder
from unprior.augment.features.photos import list_photos, open_photo
from unprior.augment.features.settings import FeatureSettings
from unprior.augment.features.shards import Found, Shard, checked, join_shards
from unprior.augment.hub import ModelFiles
from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.store.artifacts import Artifact, Statistics
from unprior.store.features import CHECKSUMS, Features
from unprior.store.images import ImageId, image_id, repeated_image
from unprior.userio.archives import Member
from unprior.userio.errors import UserError
from unprior.userio.files import digest, write_json
from unprior.userio.progress import progress, say
from unprior.userio.settings import SourceFile

if TYPE_CHECKING:
    from unprior.augment.features.encoders.base import PhotoEncoder

PHOTOS_IN_A_SHARD = 64
_MOST_NAMED = 50


def find_photos(folders: Sequence[SourceFile], cache: Path | None = None) -> dict[ImageId, Member]:
    """Every photo in the folders and zips, sorted by id."""
    photos: dict[str, tuple[ImageId, Member]] = {}
    for folder in folders:
        for name, member in list_photos(Path(folder.path), cache).items():
            image = image_id(name, folder.source)
            if image.id in photos:
                raise repeated_image(image.id, photos[image.id][1], member)
            photos[image.id] = image, member
    return dict(photos[identifier] for identifier in sorted(photos))


def check_photos(
    photos: Iterable[Member], advice: str = "To leave out such photos, set features.bad_rows=skip."
) -> None:
    """Name every photo that is broken."""
    faults = []
    for photo in photos:
        try:
            open_photo(photo, decode=False)
        except UserError as error:
            faults.append(str(error))
    if faults:
        more = [f"... and {len(faults) - _MOST_NAMED:,} more."] * (len(faults) > _MOST_NAMED)
        raise UserError("\n".join([*faults[:_MOST_NAMED], *more, advice]).rstrip())


@dataclass(frozen=True)
class Extraction:
    settings: FeatureSettings
    model: ModelFiles

    def load(self) -> "PhotoEncoder":
        return open_encoder(self.model, self.settings)

    def run(self, encoder: "PhotoEncoder", shard: tuple[Shard, dict[ImageId, Member]], advance: Advance) -> None:
        (target, photos), resized, skipped = shard, {}, []
        for image, member in photos.items():
            try:
                resized[image] = encoder.resized(open_photo(member))
            except UserError as error:
                if self.settings.bad_rows != "skip":
                    raise
                skipped.append(str(error))
        found = zip(encoder.detect(list(resized.values()), advance), resized, strict=True)
        target.write([*(checked(raw, image, str(photos[image])) for raw, image in found), *skipped])


def _checksum(photo: Member) -> str:
    with photo.open() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def _known(earlier: Iterable[Path]) -> dict[str, tuple[Features, int]]:
    """Where the regions of the photo with each checksum are."""
    known: dict[str, tuple[Features, int]] = {}
    for features in (Features(Artifact(folder)) for folder in earlier):
        if checksums := features.checksums():
            known |= {checksums[image]: (features, row) for row, image in enumerate(features.ids)}
    return known


def extract_features(
    photos: dict[ImageId, Member],
    settings: FeatureSettings,
    model: ModelFiles,
    out: Path,
    shard_folder: Path,
    run: Runner = run_here,
    earlier: Iterable[Path] = (),
) -> Statistics:
    """Take each photo through the encoder, into `out`, unless one of the `earlier` artifacts, made alike, has it."""
    checksums, known = {image: _checksum(member) for image, member in photos.items()}, _known(earlier)
    reused = {image: known[one] for image, one in checksums.items() if one in known}
    new = [(image, Member(one.path.absolute(), one.inner)) for image, one in photos.items() if image not in reused]
    parts = [
        (Shard(shard_folder, digest([image.id for image, _ in part])), dict(part))
        for part in chunks(new, PHOTOS_IN_A_SHARD)
    ]
    jobs = [Job((shard, part), len(part)) for shard, part in parts if not shard.is_done]
    with progress("features", len(photos), len(photos) - sum(job.weight for job in jobs)) as advance:
        run(Extraction(settings, model), jobs, advance)
        (copies := Shard(shard_folder, "reused")).write(
            Found(features.image(row)._replace(id=image.id), image.bare, str(photos[image]))
            for image, (features, row) in reused.items()
        )
        statistics = join_shards([copies, *(shard for shard, _ in parts)], out)
    write_json(out / CHECKSUMS, {image.id: one for image, one in checksums.items()})
    if reused:
        say(f"features: {len(photos):,} photos, {len(reused):,} of them already in the store")
    return statistics | {"encoded": len(new)}
