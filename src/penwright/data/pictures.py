"""Pictures, and the captions that go with them."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from penwright.data.corpora import Rows, name_of, records_of
from penwright.data.lines import read_lines
from penwright.data.record import REFERENCE_FIELDS
from penwright.data.rows import Row
from penwright.errors import InputError, MissingExtraError

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
_LISTS = [f"{name}{suffix}" for name in ("metadata", "captions") for suffix in (".jsonl", ".csv", ".tsv", ".parquet")]
_FILE_FIELDS = ("file_name", "file", "image")
_CAPTION_FIELDS = ("caption", "captions", "text", *REFERENCE_FIELDS)


@dataclass(frozen=True)
class Captioned:
    place: str
    picture: Path
    captions: Sequence[str]


def read_captions(
    rows: Rows, folder: str | None = None, *, field: str | None = None, encoding: str = "utf-8"
) -> Iterator[Captioned]:
    """`rows` name files in `folder`. Or they are a folder that holds such a list, or a NAME.txt beside each picture."""
    if isinstance(rows, str | os.PathLike) and Path(rows).is_dir():
        folder = folder or os.fspath(rows)
        if not (lists := [Path(rows, name) for name in _LISTS if Path(rows, name).is_file()]):
            yield from _with_text_files(Path(rows), encoding)
            return
        rows = lists[0]
    names = [field] if field else _CAPTION_FIELDS
    for record in records_of(rows, names, encoding):
        if record.blank:
            continue
        if not isinstance(name := record.get(_FILE_FIELDS), str | os.PathLike):
            raise record.error("it names no picture. Give each row a 'file_name' and a 'caption'.")
        # A list that was written on Windows has backslashes.
        path = Path(folder or "", os.fspath(name).strip().replace("\\", "/"))
        if not path.is_file():
            raise record.error(f"there is no picture {path}.")
        yield Captioned(record.place, path, record.texts(record.value(names)))


def read_pictures(path: str) -> list[Row]:
    """A row for the picture, or for each in the folder, with its path as the id and any captions as references."""
    found: dict[Path, list[str]] = {}
    for item in read_captions(path) if Path(path).is_dir() else [Captioned(path, Path(path), ())]:
        found.setdefault(item.picture, []).extend(item.captions)
    return [Row(str(picture), "", tuple(captions), 0, {}) for picture, captions in found.items()]


def open_picture(picture: Any, size: int) -> Any:
    """A file or a PIL image as a square in RGB: upright, whole, and on white where it is transparent."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise MissingExtraError("Captioning", "images") from error
    try:
        image = picture if isinstance(picture, Image.Image) else Image.open(io.BytesIO(Path(picture).read_bytes()))
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            # PIL would clip these to a byte, and so to white.
            image = image.convert("I").point(lambda value: value / 257)
        on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return on_white.convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
    except UnidentifiedImageError:
        raise InputError(f"{picture} is not a picture in a format such as PNG or JPEG.") from None
    except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the picture {picture!s:.200}: {getattr(error, 'strerror', 0) or error}."
        ) from error


def _with_text_files(folder: Path, encoding: str) -> Iterator[Captioned]:
    paths = (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
    if not (pictures := list(paths)):
        raise InputError(
            f"{name_of(folder)} is a folder with no pictures. Name a file of text, or a folder of pictures."
        )
    for picture in pictures:
        lines = read_lines(text, encoding) if (text := picture.with_suffix(".txt")).is_file() else ()
        yield Captioned(str(picture), picture, [line.strip() for _, line in lines if line.strip()])
