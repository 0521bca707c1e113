"""Photos in folders and zips."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from unprior.store.images import PHOTO_SUFFIXES, is_photo
from unprior.userio import limits
from unprior.userio.archives import Member, members
from unprior.userio.errors import UserError
from unprior.userio.sources import files_under

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")


def list_photos(path: Path) -> dict[str, Member]:
    """The photos in a folder or a zip, by their paths inside it. Other files are passed over."""
    if path.is_dir():
        photos = {name: Member(path / name) for name in files_under(path) if is_photo(name)}
    elif path.suffix.lower() == ".zip":
        photos = {str(member.inner): member for member in members(path, r"\.\w+$") if is_photo(str(member.inner))}
    else:
        raise UserError(f"{path}: photos come in a folder or a zip.")
    if not photos:
        raise UserError(f"{path} holds no photos ({', '.join(PHOTO_SUFFIXES)}).")
    return photos


def open_photo(photo: Member, decode: bool = True) -> "Image":
    """The photo, upright and in RGB. Without `decode`, only its header is read, as a quick check."""
    import PIL.Image

    if photo.size() > limits.IMAGE_FILE_BYTES:
        raise limits.too_large(photo, "the photo", limits.IMAGE_FILE_BYTES)
    too_many = UserError(f"{photo} is over the limit of {limits.PIXELS:,} pixels. Make it smaller.")
    try:
        with photo.open() as stream, warnings.catch_warnings(action="ignore"):
            opened = PIL.Image.open(stream, formats=_FORMATS)
            if opened.width * opened.height > limits.PIXELS:
                raise too_many
            return upright_rgb(opened) if decode else opened
    except PIL.Image.DecompressionBombError:
        raise too_many from None
    except PIL.UnidentifiedImageError:
        raise UserError(f"{photo} is not a readable photo. Replace it or remove it.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{photo} is not a readable photo: {error}. Replace it or remove it.") from None


def upright_rgb(image: "Image") -> "Image":
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip these to white
        image = image.point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
