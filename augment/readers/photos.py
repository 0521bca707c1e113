"""Photos in folders and zips."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from unprior.store.archives import Member, members
from unprior.store.errors import UserError
from unprior.store.images import PHOTO_SUFFIXES, is_photo
from unprior.store.sources import files_under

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


def open_photos(photos: Sequence[Member], decode: bool = True) -> Iterator["Image"]:
    """Each photo, upright and in RGB. Without `decode`, only its header is read, as a quick check."""
    import PIL.Image

    with ExitStack() as stack:
        archives: dict[Path, zipfile.ZipFile] = {}  # listing a large zip takes longer than reading a photo
        for photo in photos:
            try:
                if photo.inner and photo.path not in archives:
                    archives[photo.path] = stack.enter_context(zipfile.ZipFile(photo.path))
                with archives[photo.path].open(photo.inner) if photo.inner else photo.path.open("rb") as stream:
                    opened = PIL.Image.open(io.BytesIO(stream.read()) if decode else stream, formats=_FORMATS)
                    image = _upright_rgb(opened) if decode else opened
            except PIL.UnidentifiedImageError:
                raise UserError(f"{photo} is not a readable photo. Replace it or remove it.") from None
            except (OSError, ValueError, zipfile.BadZipFile, zlib.error, PIL.Image.DecompressionBombError) as error:
                raise UserError(f"{photo} is not a readable photo: {error}. Replace it or remove it.") from None
            yield image


def _upright_rgb(image: "Image") -> "Image":
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # converting would clip these to white
        image = image.point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
