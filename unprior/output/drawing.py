"""Photos for figures, and boxes on them."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw

from unprior.augment.features.extraction import check_photos, find_photos
from unprior.augment.features.photos import open_photo
from unprior.store.images import find_image, match_images
from unprior.store.questions import Questions
from unprior.userio.archives import Member
from unprior.userio.errors import UserError, examples
from unprior.userio.files import digest, replacing
from unprior.userio.settings import SourceFile

_SIDE = 640
_COLOUR = (255, 64, 0)


class PhotoIndex:
    """The photos in some folders and zips, by the names that questions give them."""

    def __init__(self, folders: Sequence[Path], cache: Path | None = None) -> None:
        found = find_photos([SourceFile(str(folder)) for folder in folders], cache)
        self._members, self._ids = list(found.values()), [image.id for image in found]
        self._bare, self._rows = sum(image.bare for image in found), {one: row for row, one in enumerate(self._ids)}

    def of(self, questions: Questions) -> dict[str, Member]:
        """The photo of each of their image ids. All that are missing or broken are named at once."""
        rows = match_images(questions, self._ids, self._bare)
        if lacking := sorted(set(questions.image[rows < 0].tolist())):
            raise UserError(
                f"No photo for {len(lacking):,} of the images: {examples(lacking)}\nAdd their folder with --photos."
            )
        found = {
            image: self._members[row] for image, row in zip(questions.image_id.tolist(), rows.tolist(), strict=True)
        }
        check_photos(found.values(), advice="")
        return found

    def get(self, name: str) -> Image.Image | None:
        row = self._rows[name] if name in self._rows else find_image(name, self._ids, self._bare)
        return open_photo(self._members[row]) if row >= 0 else None


def grey_photo(size: tuple[int, int] = (224, 224)) -> Image.Image:
    return Image.new("RGB", size, (128, 128, 128))


def only_boxes(photo: Image.Image, boxes: Iterable[Sequence[float]]) -> Image.Image:
    """All else is grey. Boxes go from 0 to 1."""
    kept = grey_photo(photo.size)
    for box in boxes:
        left, top, right, bottom = (round(one * side) for one, side in zip(box, photo.size * 2, strict=True))
        kept.paste(photo.crop((left, top, max(left, right), max(top, bottom))), (left, top))
    return kept


def jpeg(photo: Image.Image) -> bytes:
    photo.save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return content.getvalue()


def portable(photo: Member) -> bytes:
    """A file that any program shows as unprior sees it: the photo's own, if that is a plain JPEG or PNG."""
    own = open_photo(photo, decode=False)
    is_plain = own.format in ("JPEG", "PNG") and own.mode == "RGB" and not own.has_transparency_data
    return (
        photo.read() if is_plain and own.getexif().get(ExifTags.Base.Orientation, 1) == 1 else jpeg(open_photo(photo))
    )


class PhotoFolder:
    """`images/` in a folder that is being written. Names are users' text, so only their safe part reaches a path."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        (parent / "images").mkdir(parents=True)

    def add(self, name: str, content: bytes) -> str:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[-80:]
        relative = f"images/{stem}-{digest(name)[:8]}.{'png' if content[1:4] == b'PNG' else 'jpg'}"
        if not (self._parent / relative).exists():
            (self._parent / relative).write_bytes(content)
        return relative

    def copy(self, name: str, photo: Member) -> str:
        return self.add(name, portable(photo))


def used_regions(scores: Sequence[float], is_counting: bool) -> list[tuple[int, float]]:
    """The regions worth drawing, best first, each with a strength from 0 to 1: all that count, or the top three."""
    order = sorted(range(len(scores)), key=lambda region: -scores[region])
    if is_counting:
        return [(region, scores[region]) for region in order if scores[region] >= 0.05]
    return [(region, scores[region] / scores[order[0]]) for region in order[:3] if scores[region] > 0]


def draw(
    out: Path,
    photo: Image.Image | None,
    size: tuple[int, int],
    boxes: Sequence[Sequence[float]],
    scores: Sequence[float],
    is_counting: bool,
) -> None:
    """Without a photo, on a blank frame of that size. Boxes go from 0 to 1."""
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UserError(f"{out}: the picture's name must end in .png, .jpg or .webp.")
    size = photo.size if photo else size
    width, height = (max(1, round(side * _SIDE / max(size))) for side in size)
    picture = photo.resize((width, height)) if photo else Image.new("RGB", (width, height), "#eeeeee")
    pen = ImageDraw.Draw(picture, "RGBA")
    for region, strength in reversed(used_regions(scores, is_counting)):
        (left, right), (top, bottom) = (
            sorted(one * side for one in boxes[region][axis::2]) for axis, side in enumerate((width, height))
        )
        pen.rectangle((left, top, right, bottom), outline=(*_COLOUR, round(60 + 195 * strength)), width=4)
        pen.text(
            (left + 6, top + 4), f"{scores[region]:.2f}", "white", font_size=16, stroke_width=2, stroke_fill="black"
        )
    with replacing(out) as temporary:
        picture.save(temporary)
