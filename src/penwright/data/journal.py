"""A file of lines that one process at a time adds to, and that can be taken up again wherever a crash tore it."""

import contextlib
import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from penwright.data.lines import is_gzipped
from penwright.data.writing import explaining_failure
from penwright.errors import InputError

_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 28
_GZIP = 16 + zlib.MAX_WBITS
_FLUSH_END = b"\0\0\xff\xff"
_EMPTY_LAST_BLOCK = b"\x03\0"
_MAKE_ROOM = " What is written is safe. If the disk is full, make room and run the same command again."


class Mark(NamedTuple):
    """A place where the file may be cut."""

    offset: int = 0
    ending: bytes = b""
    """What then makes it whole again."""


class Journal:
    """The file stays as it was found until something is added to it, or `finish` is called.

    A gzipped one is a single stream that is flushed with each addition, so it compresses almost as well as any. A crash
    leaves the stream without its ending. That is added later, and a new stream follows, as the format allows.
    """

    def __init__(self, path: Path, file: io.FileIO) -> None:
        self.path, self._file = path, file
        self.kept = Mark()
        """What lies after this is dropped."""
        self.is_changed = False
        self._compressor, self._tally = zlib.compressobj(wbits=_GZIP), _Tally()

    def contents(self) -> Iterator[bytes | Mark]:
        """The lines, and the marks between them. A torn last line lacks its line break. Damage raises ValueError."""
        line = bytearray()
        with explaining_failure(self.path), open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            for piece, mark in _inflated(file) if is_gzipped(self.path) else _plain(file):
                for part in io.BytesIO(piece):
                    line += part
                    if part.endswith(b"\n"):
                        yield bytes(line)
                        line.clear()
                if len(line) > _LONGEST_LINE:
                    raise ValueError("a line has no end")
                if mark and not line:
                    yield mark
        if line:
            yield bytes(line)

    def add(self, lines: bytes) -> None:
        with explaining_failure(self.path, _MAKE_ROOM):
            if not self.is_changed:
                self.is_changed = True
                self._cut()
            ending = b""
            if is_gzipped(self.path):
                self._tally = self._tally.after(lines)
                lines = self._compressor.compress(lines) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
                ending = self._tally.ending
            self._write(lines)
            self.kept = Mark(self._file.tell(), ending)

    def finish(self) -> None:
        """Leave a whole file, which survives a power cut."""
        with explaining_failure(self.path, _MAKE_ROOM):
            self._file.seek(self.kept.offset)
            if self._file.read(len(self.kept.ending) + 1) != self.kept.ending:
                self._cut()
            os.fsync(self._file.fileno())

    def _cut(self) -> None:
        self._file.seek(self._file.truncate(self.kept.offset))
        self._write(self.kept.ending)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]


def can_be_resumed(path: Path) -> bool:
    """Unlike standard output, a pipe or a device."""
    with explaining_failure(path):
        return str(path) not in ("-", "/dev/stdout") and (path.is_file() or not path.exists())


@contextlib.contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """The lock is on the file itself and dies with the process. A new file stays only if it is added to."""
    with explaining_failure(path):
        is_new = not os.path.lexists(path)
        path.open("ab").close()
        file = io.FileIO(path, "r+")
    with file:
        with explaining_failure(path):
            # The process that held the lock a moment ago may have deleted the file.
            is_ours = filelock.lock_descriptor(file.fileno(), blocking=False) and os.fstat(file.fileno()).st_nlink
        if not is_ours:
            raise InputError(f"Another process is writing {path}. Wait for it, or choose another name.")
        journal = Journal(path, file)
        try:
            yield journal
        finally:
            with contextlib.suppress(InputError, OSError):
                if journal.is_changed:
                    journal.finish()
                elif is_new and not os.fstat(file.fileno()).st_size:
                    path.unlink()


class _Tally(NamedTuple):
    """Of all that a gzip stream holds so far."""

    checksum: int = 0
    size: int = 0

    def after(self, data: bytes) -> _Tally:
        return _Tally(zlib.crc32(data, self.checksum), (self.size + len(data)) % 2**32)

    @property
    def ending(self) -> bytes:
        """What ends the stream after a flush (RFC 1951 and 1952)."""
        return _EMPTY_LAST_BLOCK + struct.pack("<II", *self)


def _plain(file: io.BufferedReader) -> Iterator[tuple[bytes, Mark]]:
    while piece := file.readline(_BLOCK):
        yield piece, Mark(file.tell())


def _inflated(file: io.BufferedReader) -> Iterator[tuple[bytes, Mark | None]]:
    """The contents, in pieces that end where the writer flushed."""
    inflater, tally, offset = zlib.decompressobj(_GZIP), _Tally(), 0
    for packed, is_flushed in _between_flushes(file):
        offset += len(packed)
        while packed:
            try:
                piece = inflater.decompress(packed)
            except zlib.error as error:
                raise ValueError("broken gzip data") from error
            tally, packed = tally.after(piece), inflater.unused_data
            if inflater.eof:
                yield piece, Mark(offset - len(packed))
                inflater, tally = zlib.decompressobj(_GZIP), _Tally()
            else:
                yield piece, Mark(offset, tally.ending) if is_flushed else None


def _between_flushes(file: io.BufferedReader) -> Iterator[tuple[bytes, bool]]:
    rest, margin = b"", len(_FLUSH_END) - 1
    while block := file.read(_BLOCK):
        *flushed, rest = (rest + block).split(_FLUSH_END)
        yield from ((part + _FLUSH_END, True) for part in flushed)
        yield rest[:-margin], False
        rest = rest[-margin:]
    yield rest, False
