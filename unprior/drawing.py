"""Photos for figures, and boxes on them."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from unprior.augment.features.extraction import find_photos
from unprior.augment.features.photos import open_photo
from unprior.store.images import find_image
from unprior.userio.errors import UserError
from unprior.userio.files import replacing
from unprior.userio.settings import SourceFile

_SIDE = 640
_COLOUR = (255, 64, 0)


class Album:
    """The photos in some folders and zips, by the names that questions give them."""

    def __init__(self, folders: Sequence[Path]) -> None:
        found = find_photos([SourceFile(str(folder)) for folder in folders])
        self._members, self._ids = list(found.values()), [image.id for image in found]
        self._bare, self._rows = sum(image.bare for image in found), {one: row for row, one in enumerate(self._ids)}

    def get(self, name: str) -> Image.Image | None:
        row = self._rows[name] if name in self._rows else find_image(name, self._ids, self._bare)
        return open_photo(self._members[row]) if row >= 0 else None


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
