"""Pictures, and the captions that go with them."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from penwright.data.corpora import Rows, records_of
from penwright.data.lines import plain_name, read_lines
from penwright.data.record import REFERENCE_FIELDS, Record
from penwright.data.rows import Row
from penwright.errors import InputError, MissingExtraError

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff")
_LISTS = [
    f"{name}{suffix}"
    for name in ("metadata", "captions")
    for suffix in (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
]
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
    """`rows` name files in `folder`, by default their own. Or they are a folder with a list or with NAME.txt files."""
    if isinstance(rows, str | os.PathLike) and Path(rows).is_dir():
        if (listed := _list_in(Path(rows))) is None:
            yield from _with_text_files(Path(rows), encoding)
            return
        rows, folder = listed, None
    if folder is None and isinstance(rows, str | os.PathLike):
        folder = os.fspath(Path(rows).parent)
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
        yield Captioned(record.place, path, record.texts(record.value_or_blank(names)))


def read_pictures(path: str, encoding: str = "utf-8") -> list[Row]:
    """A row for the picture, or for each in the folder, with its path as the id and any captions as references."""
    is_folder = Path(path).is_dir()
    found: dict[Path, list[str]] = {
        picture: [] for picture in (_pictures_in(Path(path)) if is_folder else [Path(path)])
    }
    for item in read_captions(path, encoding=encoding) if is_folder else ():
        found.setdefault(item.picture, []).extend(item.captions)
    return [Row(str(picture), "", tuple(captions), 0, {}, str(picture)) for picture, captions in found.items()]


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


def require_captions(folder: Path) -> None:
    if _list_in(folder) is None and not any(map(_text_beside, _pictures_in(folder))):
        raise InputError(
            f"The pictures in {folder} have no captions. Put a NAME.txt beside each, or a metadata.jsonl with "
            "file_name and caption in the folder. Or give such a list as --data, and the folder as --images."
        )


def refuse_pictures(record: Record) -> None:
    """For a model that could learn to caption, and would otherwise learn the captions as lone texts."""
    if isinstance(name := record.get(_FILE_FIELDS), str) and name.strip().lower().endswith(SUFFIXES):
        raise record.error(
            f"it names the picture {name!r:.80}. Give the pictures' folder with --images, or learn only the texts by "
            "naming their column with --field."
        )


def _list_in(folder: Path) -> Path | None:
    files = {plain_name(path).name.lower(): path for path in sorted(folder.iterdir(), reverse=True)}
    return next((files[name] for name in _LISTS if name in files), None)


def _text_beside(picture: Path) -> Path | None:
    return next(filter(Path.is_file, map(picture.with_suffix, (".txt", ".TXT"))), None)


def _pictures_in(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in SUFFIXES)
    if pictures := [path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts)]:
        return pictures
    raise InputError(f"{folder} is a folder with no pictures. Name a file of text, or a folder of pictures.")


def _with_text_files(folder: Path, encoding: str) -> Iterator[Captioned]:
    for picture in _pictures_in(folder):
        lines = read_lines(text, encoding) if (text := _text_beside(picture)) else ()
        yield Captioned(str(picture), picture, [line.strip() for _, line in lines if line.strip()])
