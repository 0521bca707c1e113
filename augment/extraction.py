"""The `features` stage, from photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unprior.augment.batching import chunks
from unprior.augment.feature_shards import Shard, checked, join_shards, repeated_image
from unprior.augment.features import FeatureSettings
from unprior.augment.hub import Pretrained
from unprior.augment.readers.photos import list_photos, open_photo
from unprior.augment.shards import Advance, Job, Runner, run_here
from unprior.store.archives import Member
from unprior.store.artifacts import Statistics
from unprior.store.images import ImageId, image_id
from unprior.store.progress import progress
from unprior.store.settings import SourceFile

if TYPE_CHECKING:
    from unprior.augment.detector import Detector

PHOTOS_IN_A_SHARD = 64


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


@dataclass(frozen=True)
class Extraction:
    settings: FeatureSettings
    model: Pretrained

    def load(self) -> "Detector":
        from unprior.augment.detector import Detector

        return Detector(self.model, self.settings.size, self.settings.regions, self.settings.device)

    def run(self, detector: "Detector", shard: tuple[Shard, dict[ImageId, Member]], advance: Advance) -> None:
        target, photos = shard
        found = detector.detect([detector.resized(open_photo(member)) for member in photos.values()], advance)
        target.write(checked(raw, image, str(photos[image])) for raw, image in zip(found, photos, strict=True))


def extract_features(
    photos: dict[ImageId, Member],
    settings: FeatureSettings,
    model: Pretrained,
    out: Path,
    shard_folder: Path,
    run: Runner = run_here,
) -> Statistics:
    """Take each photo through the detector, into `out`."""
    listed = [(image, Member(member.path.absolute(), member.inner)) for image, member in photos.items()]
    parts = [
        (Shard(shard_folder, str(index)), dict(part)) for index, part in enumerate(chunks(listed, PHOTOS_IN_A_SHARD))
    ]
    jobs = [Job((shard, part), len(part)) for shard, part in parts if not shard.is_done]
    with progress("features", len(photos), len(photos) - sum(job.weight for job in jobs)) as advance:
        run(Extraction(settings, model), jobs, advance)
        return join_shards([shard for shard, _ in parts], out)
