"""The pictures of a page: each photo is embedded once, and boxes are drawn over it."""

import base64
import io
from collections.abc import Iterable
from typing import Any

from unprior.output.drawing import PhotoIndex
from unprior.store.corpus import Corpus

_SIDE = 320


class Frames:
    def __init__(self, photo_index: PhotoIndex | None) -> None:
        self._album = photo_index
        self._numbers: dict[str, int | None] = {}
        self._shapes: dict[str, str] = {}
        self.photos: list[str] = []
        """Each as a data URL."""

    @property
    def lacking(self) -> list[str]:
        """The images that were wanted and are not among the photos, if any photos were given."""
        return [name for name, number in self._numbers.items() if number is None and self._album]

    def _number(self, name: str) -> int | None:
        if name not in self._numbers:
            self._numbers[name] = None
            if self._album and (photo := self._album.get(name)):
                self._shapes[name] = f"{photo.width}/{photo.height}"
                photo.thumbnail((_SIDE, _SIDE))
                photo.save(content := io.BytesIO(), "JPEG", quality=85)
                self._numbers[name] = len(self.photos)
                self.photos.append("data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode())
        return self._numbers[name]

    def photo(self, image: str) -> dict[str, Any]:
        """A frame with no boxes."""
        return {"photo": self._number(image), "shape": self._shapes.get(image, "4/3"), "boxes": []}

    def frame(self, corpus: Corpus, row: int, regions: Iterable[tuple[int, float, str]] = ()) -> dict[str, Any]:
        """A question's image, with those regions: each an index, a strength from 0 to 1, and a label."""
        boxes: list[dict[str, Any]] = []
        width, height = 4, 3
        if corpus.features and all((image := corpus.features.image(corpus.image_rows[row])).size):
            width, height = image.size
            for region, strength, label in regions:
                left, top, right, bottom = (100 * image.boxes[region] / (image.size * 2)).clip(0, 100).round(1).tolist()
                place = f"left:{left:.1f}%;top:{top:.1f}%;width:{right - left:.1f}%;height:{bottom - top:.1f}%"
                side = "above" if top > 9 else "below" if bottom < 91 else "inside"  # where a label hides no object
                boxes.append(
                    {"place": place, "opacity": round(0.25 + 0.75 * strength, 2), "label": label, "side": side}
                )
        return {
            "photo": self._number(corpus.questions.image_id[row]),
            "shape": f"{width}/{height}",
            "boxes": boxes[::-1],
        }
