import pytest

from penwright.data import MAX_LINE_LENGTH, Row, scan_rows
from penwright.errors import InputError

LONG = b"x" * (2 * MAX_LINE_LENGTH + 5)


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.jsonl", b'{"prompt": ', "not valid JSON"),
        ("a.jsonl", b'{"other": "x"}', "no value for 'prompt'"),
        ("a.jsonl", b'{"prompt": 1}', "is not text"),
        ("a.jsonl", b'{"prompt": "\\ud83d"}', "lone surrogate"),
        ("a.jsonl", b'{"prompt": "caf\xe9"}', "--encoding"),
        ("a.txt", b"caf\xe9", "--encoding"),
        ("a.txt", b"a\0b", "NUL"),
        ("a.txt", LONG, "longer than the limit"),
        ("a.csv", b"x,y,z", "3 cell"),
        ("a.csv", b'"never closed,y', "does not end"),
        ("a.csv", b'"caf\xe9\nau lait",y', "--encoding"),
        ("a.csv", LONG, "longer than the limit"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_row_has_its_place_and_the_others_keep_their_numbers(tmp_path, name, bad, cause):
    top, good = {"a.jsonl": (b"", b'{"prompt": "%s"}'), "a.txt": (b"", b"%s"), "a.csv": (b"prompt,note", b"%s,n")}[name]
    (path := tmp_path / name).write_bytes(b"\n".join([top, good % b"a", bad, good % b"b", good % b"c"]))
    first, error, *rest = scan_rows(path)
    assert [(row.id, row.value) for row in (first, *rest)] == [(0, "a"), (2, "b"), (3, "c")]
    assert rest[0].line == 4 + bad.count(b"\n")
    assert str(error).startswith(f"{path}, line 3: ")
    assert cause in str(error)


def test_an_item_of_an_array_is_named_by_its_position(tmp_path):
    (path := tmp_path / "a.json").write_text('[\n{"x": 1},\n"b"]')
    error, row = scan_rows(path)
    assert str(error).startswith(f"{path}, item 1: ")
    assert (row, row.place) == (Row(1, "b", (), 2, {}), f"{path}, item 2")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_file_in_utf_16_is_one_fault_and_not_a_bad_row_a_line(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_text("a\nb\nc\n", encoding)
    with pytest.raises(InputError, match=r"line 1: .*--encoding"):
        list(scan_rows(path))
