import gzip
import random

import pytest

from penwright.data import journal as journal_module
from penwright.data.journal import Mark, open_journal
from penwright.errors import InputError

LINES = [f"line {number} 한글 {'ab' * number}\n".encode() for number in range(8)]


def write(path, lines):
    """Adds those that are missing, and gives how many were there."""
    with open_journal(path) as journal:
        seen = kept = 0
        for item in journal.contents():
            if isinstance(item, Mark):
                journal.kept, kept = item, seen
            else:
                seen += 1
        for line in lines[kept:]:
            journal.add(line)
        journal.finish()
    return kept


def contents(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("block", [5, 1 << 16])
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_file_torn_at_any_byte_is_completed(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr(journal_module, "_BLOCK", block)
    monkeypatch.setattr("os.fsync", lambda _: None)
    write(path := tmp_path / name, LINES[:4])
    write(path, LINES)
    whole, kept = path.read_bytes(), []
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        kept.append(write(path, LINES))
        assert contents(path) == b"".join(LINES)
    assert kept == sorted(kept)
    assert set(kept) == set(range(len(LINES) + 1))
    assert path.read_bytes() == whole


def test_a_file_that_gzip_made_is_added_to(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"".join(LINES[:5])))
    assert write(path, LINES) == 5
    assert contents(path) == b"".join(LINES)


def test_lines_share_one_gzip_stream(tmp_path):
    common = random.Random(0).randbytes(150).hex()
    write(path := tmp_path / "a.gz", [f"{number} {common}\n".encode() for number in range(100)])
    assert path.stat().st_size < len(contents(path)) / 10


def test_an_interrupted_writer_leaves_a_whole_gzip_file_or_none(tmp_path):
    def interrupt(lines):
        with open_journal(tmp_path / "a.gz") as journal:
            for line in lines:
                journal.add(line)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt([])
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(KeyboardInterrupt):
        interrupt(LINES)
    assert contents(tmp_path / "a.gz") == b"".join(LINES)


def test_a_second_writer_is_refused_and_deletes_nothing(tmp_path):
    with open_journal(path := tmp_path / "a.jsonl") as journal:
        with pytest.raises(InputError, match="Another process"):
            write(path, LINES)
        journal.add(LINES[0])
    assert path.read_bytes() == LINES[0]
