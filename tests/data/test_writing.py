import os
import zlib

import pytest

from penwright.data import read_rows, write_jsonl
from penwright.errors import InputError


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_each_row_is_on_disk_before_the_next_is_made(tmp_path, name):
    path, seen = tmp_path / name, []

    def rows():
        yield {"text": "한\u2028글"}
        seen.append(path.read_bytes())
        yield {"text": ""}

    assert write_jsonl(path, rows()) == 2
    written = zlib.decompressobj(wbits=31).decompress(seen[0]) if name.endswith(".gz") else seen[0]
    assert written.decode() == '{"text": "한\u2028글"}\n'
    assert [row.value for row in read_rows(path)] == ["한\u2028글", ""]


def test_a_bad_path_fails_before_any_work(tmp_path):
    rows = iter([{"text": "a"}])
    with pytest.raises(InputError, match="Cannot write"):
        write_jsonl(tmp_path / "absent" / "a.jsonl", rows)
    assert list(rows) == [{"text": "a"}]


def test_results_are_overwritten_only_on_request(tmp_path):
    path = tmp_path / "a.jsonl"
    path.touch()
    write_jsonl(path, [{"text": "a"}])
    with pytest.raises(InputError, match="already exists"):
        write_jsonl(path, [{"text": "b"}])
    assert path.read_text() == '{"text": "a"}\n'
    write_jsonl(path, [{"text": "b"}], overwrite=True)
    assert path.read_text() == '{"text": "b"}\n'


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_no_rows_make_an_empty_file(tmp_path, name):
    write_jsonl(tmp_path / name, [{"text": "a"}])
    assert write_jsonl(tmp_path / name, [], overwrite=True) == 0
    assert list(read_rows(tmp_path / name)) == []


def test_a_pipe_takes_rows_too():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as received:
        with os.fdopen(writer, "wb"):
            assert write_jsonl(f"/dev/fd/{writer}", [{"text": "a"}]) == 1
        assert received.read() == b'{"text": "a"}\n'
