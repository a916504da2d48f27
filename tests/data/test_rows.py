import csv
import gzip
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penwright.data import MAX_LINE_LENGTH, Row, read_rows
from penwright.errors import InputError, MissingExtraError, OptionError

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
awkward = st.text(st.sampled_from("ab \",;\t\n'{[é한😀\u2028\u2029\x85\x0b\x0c\x1c"), max_size=12)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")

    def read(name, content, **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(folder / name, **options))

    return read


def values(rows):
    return [row.value for row in rows]


@seeded
@given(st.lists(awkward.map(lambda text: text.replace("\n", ""))), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_plain_lines_lose_only_their_ending(read, lines, ending, bom):
    rows = read("a.txt", "\ufeff" * bom + ending.join(lines))
    kept = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    assert rows == [Row(index, line, (), number, {}) for index, (number, line) in enumerate(kept)]


@seeded
@given(
    texts=st.lists(awkward, min_size=1),
    name=st.sampled_from(["a.csv", "a.tsv", "A.CSV.GZ"]),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "Prompt\n\n", 'My "prompts", 2nd try\n', "sep=;\n"]),
    header=st.sampled_from([["id", "prompt"], ["ID", "Prompt "]]),
)
def test_tables_as_people_save_them(read, texts, name, delimiter, quoting, above, header):
    table = io.StringIO()
    rows = [header, [], *enumerate(texts), ["", ""]]
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows(rows)
    content = (above + table.getvalue()).encode()
    rows = read(name, gzip.compress(content) if name.endswith("GZ") else content)
    assert [(row.id, row.value) for row in rows] == [(str(index), text) for index, text in enumerate(texts)]


@seeded
@given(st.lists(awkward), st.booleans())
def test_json_lines_and_arrays_agree(read, texts, escaped):
    records = [{"text": text} for text in texts]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=escaped) for record in records)
    for name, content in [
        ("a.jsonl", lines),
        ("a.json", lines),
        ("a.json", json.dumps(records)),
        ("a.jsonl", json.dumps(records, indent=1) if records else ""),
    ]:
        assert values(read(name, content)) == texts


@seeded
@given(st.sampled_from(["a.txt", "a.csv", "a.tsv", "a.json", "a.jsonl", "a.gz"]), awkward, st.binary(max_size=4))
def test_any_bytes_give_rows_or_an_error_that_names_the_file(read, name, text, noise):
    try:
        outcome = all(isinstance(row, Row) for row in read(name, f"id,text\n{text}".encode() + noise))
    except InputError as error:
        outcome = name in str(error)
    assert outcome


def test_every_kind_of_prompt_and_what_passes_through(read):
    chat = [{"role": "user", "content": "Hi"}]
    records = [
        {"id": "x", "prompt": "a", "text": "b", "references": ["r", "s"]},
        {"prompt": [1, 2], "Reference": "r"},
        {"prompt": None, "messages": chat},
    ]
    assert read("a.jsonl", "\n".join(map(json.dumps, records))) == [
        Row("x", "a", ("r", "s"), 1, records[0]),
        Row(1, [1, 2], ("r",), 2, records[1]),
        Row(2, chat, (), 3, records[2]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", 'id, prompt\n1, "a, b"', ["a, b"]),
        ("a.csv", "id,prompt\n1, a", [" a"]),
        ("a.csv", ",prompt,\n0,a,\n,prompt,\n1,b,", ["a", "b"]),
        ("a.csv", 'text\na\n\n""\ntext', ["a", "", "text"]),
        ("a.csv", 'messages\n"[{""role"": ""user"", ""content"": ""Hi""}]"', [[{"role": "user", "content": "Hi"}]]),
        ("a.csv", "text\n" + "a" * 200_000, ["a" * 200_000]),
        ("a.tsv", 'id\ttext\n1\t"Go," he said\n2\t5" nail', ['"Go," he said', '5" nail']),
        ("results.out", '{"format": 1, "prompt": "a"}', ["a"]),
        ("a.txt", '{"prompt": "a"}', ['{"prompt": "a"}']),
    ],
    ids=range(9),
)
def test_particular_forms(read, name, content, expected):
    assert values(read(name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,text\n1,"a\nb"\n2,Hello, world', "line 4: 3 cell.* of 2"),
        ("a.csv", "text\nHello,positive", "line 2: 2 cell"),
        ("a.csv", "text,\nHello, world", "line 2: 2 cell.* of 1"),
        ("a.csv", "text,note\nHello, world,", "line 2: 3 cell"),
        ("a.csv", "id,text\n1,Hello\nworld", "line 3: 1 cell"),
        ("a.csv", 'id,text\n1,"Hello\n2,world', "line 2: a quoted text"),
        ("a.csv", "text,text\na,b", "two columns"),
        ("a.csv", "Text,TEXT\na,b", "both 'Text' and 'TEXT'"),
        ("a.csv", "mr,ref\na,b", "'mr,ref'.*--field"),
        ("a.jsonl", '"a"\n{"body": "b"}', "line 2: .*'body'.*--field"),
        ("a.jsonl", '"a"\n{"text": "b', "line 2: not valid JSON"),
        ("a.json", '[\n"a",\n]', "line 2: not valid JSON"),
        ("a.jsonl", '{"text": 3}', "3 is not text"),
        ("a.jsonl", '{"text": "a", "references": [1]}', "references must be"),
        ("a.jsonl", '{"format": 2, "text": "a"}', "format 2"),
        ("a.jsonl", '{"text": "\\ud83d"}', "lone surrogate"),
        ("a.jsonl", "[" * 200 + "]" * 200, "nested"),
        ("a.jsonl", "[" * 200_000, "nested"),
        ("a.jsonl", "1" * 5000, "digits"),
        ("a.txt", b"a\n" * 9000 + "é".encode("cp1252"), "line 9001: .*--encoding"),
        ("a.txt", "a".encode("utf-16-le"), "--encoding"),
        ("a.txt.gz", gzip.compress(b"a\n" * 99)[:-9], "broken gzip"),
        ("a.txt.gz", b"plain", "broken gzip"),
        ("a.txt.gz", gzip.compress(b"a" * (MAX_LINE_LENGTH + 1), 1), "line 1: longer than"),
        ("a.parquet", b"plain", "as Parquet"),
    ],
    ids=range(25),
)
def test_broken_files_name_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read(name, content)
    assert name in str(raised.value)


def test_options(read, tmp_path):
    assert values(read("a.csv", "Source Text\n한글".encode("cp949"), field="source_text", encoding="cp949")) == ["한글"]
    with pytest.raises(OptionError, match="utf-9"):
        read("a.txt", "a", encoding="utf-9")
    with pytest.raises(InputError, match="no field 'body'"):
        read("a.txt", "a", field="body")
    with pytest.raises(InputError, match="No such file"):
        list(read_rows(tmp_path / "absent.txt"))


@pytest.mark.parametrize(("piped", "expected"), [('{"text": "a"}\n', "a"), ("{name} is {age}\n", "{name} is {age}")])
def test_standard_input_is_json_lines_or_text(monkeypatch, piped, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
    assert values(read_rows("-")) == [expected]
    assert not sys.stdin.closed


def test_rows_arrive_before_the_rest_is_read(tmp_path):
    (tmp_path / "a.jsonl").write_text('"a"\nbroken')
    assert next(read_rows(tmp_path / "a.jsonl")).value == "a"


def test_parquet(tmp_path, monkeypatch):
    import pyarrow.parquet

    record = {"id": 7, "text": "a", "references": ["r", "s"]}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "a.parquet")
    assert list(read_rows(tmp_path / "a.parquet")) == [Row(7, "a", ("r", "s"), 1, record)]
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtraError, match="parquet"):
        list(read_rows(tmp_path / "a.parquet"))


def test_import_is_light():
    script = "import sys, penwright.data; print({'torch', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
