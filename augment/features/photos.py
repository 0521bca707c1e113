"""Photos in folders and zips."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unprior.augment.saved_datasets import holds_tables, unpacked
from unprior.store.images import PHOTO_SUFFIXES, is_photo
from unprior.store.store import Store
from unprior.userio import limits
from unprior.userio.archives import Member, members
from unprior.userio.errors import UserError
from unprior.userio.sources import files_under

if TYPE_CHECKING:
    from PIL.Image import Image

_NEWER = (".avif", ".heic", ".heif")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "AVIF", "HEIF")


def list_photos(path: Path, cache: Path | None = None) -> dict[str, Member]:
    """The photos in a folder, a zip or a dataset's tables, by their paths inside it. Other files are passed over."""
    if path.exists() and holds_tables(path):
        path = unpacked(path, cache or Store().cache)
    if path.is_dir():
        photos = {name: Member(path / name) for name in files_under(path) if is_photo(name)}
    elif path.suffix.lower() == ".zip":
        photos = {str(member.inner): member for member in members(path, r"\.\w+$") if is_photo(str(member.inner))}
    else:
        raise UserError(f"{path}: photos come in a folder, a zip or a Parquet file.")
    if not photos:
        raise UserError(f"{path} holds no photos ({', '.join(PHOTO_SUFFIXES)}).")
    # A phone exports IMG_1.HEIC with a copy that older programs read.
    copies = {name.rpartition(".")[0] for name in photos if not name.lower().endswith(_NEWER)}
    return {
        name: one
        for name, one in photos.items()
        if not (name.lower().endswith(_NEWER) and name.rpartition(".")[0] in copies)
    }


def open_photo(photo: Member, decode: bool = True) -> "Image":
    """The photo, upright and in RGB. Without `decode` it is only checked, at the smallest size that its format has."""
    import PIL.Image
    import pillow_heif

    pillow_heif.register_heif_opener()

    if photo.size() > limits.IMAGE_FILE_BYTES:
        raise limits.too_large(photo, "the photo", limits.IMAGE_FILE_BYTES)
    too_many = UserError(f"{photo} is over the limit of {limits.PIXELS:,} pixels. Make it smaller.")
    try:
        with photo.open() as stream, warnings.catch_warnings(action="ignore"):
            opened = PIL.Image.open(stream, formats=_FORMATS)
            if opened.width * opened.height > limits.PIXELS:
                raise too_many
            if not decode:
                opened.draft(None, (1, 1))
                opened.load()
            return upright_rgb(opened) if decode else opened
    except PIL.Image.DecompressionBombError:
        raise too_many from None
    except PIL.UnidentifiedImageError:
        raise UserError(f"{photo} is not a readable photo. Replace it or remove it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UserError(f"{photo} is not a readable photo: {error}. Replace it or remove it.") from None


def upright_rgb(image: "Image") -> "Image":
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip these to white
        image = image.point(lambda value: value / 257).convert("L")
    if image.mode in ("F", "I"):  # these state no range: take the usual one that the values fit, else their own
        values = np.nan_to_num(np.asarray(image, dtype=np.float64), posinf=0, neginf=0)
        low = min(values.min(), 0)
        high = next((top for top in (1, 255) if not low and values.max() <= top), values.max())
        image = PIL.Image.fromarray(np.rint(255 * (values - low) / (high - low or 1)).astype(np.uint8))
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
