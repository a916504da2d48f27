"""Every reader gives the same for a file as people save it as for a clean one."""

import csv
import gzip
import io
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penwright.cli.arguments import DiffusionArguments, InputArguments
from penwright.data import read_parallel, read_rows, write_jsonl
from penwright.data.controls import Controls, own_controls
from penwright.data.corpora import read_corpus, read_pairs, read_sources
from penwright.data.labels import read_attributes, read_tags, read_trees
from penwright.data.pictures import read_captions
from penwright.data.styles import read_styled
from penwright.errors import InputError
from penwright.training.settings import read_config

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
TEXTS = ['Café, "au lait"; 한글', "two\nlines", "a\u2028b\x85c\x0cd"]
CONLLU = "# note\n1\tCafé\t_\tNOUN\t_\t_\t0\t_\t_\t_\n\n1\tGo\t_\tVERB\t_\t_\t0\t_\t_\t_\n"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untidy")
    (folder / "a.png").touch()

    def save(name, content):
        content = content if isinstance(content, bytes) else content.encode()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return str(folder / name)

    return save


@st.composite
def manners(draw):
    """A way to save a text: its encoding, what ends its name, and a function that gives its bytes."""
    encoding, mark = draw(st.sampled_from([("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16", ""), ("gb18030", "")]))
    ending, last = draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.sampled_from(["", "\n", "\n\n \n"]))
    packed = draw(st.sampled_from(["", ".gz"]))
    return encoding, packed, lambda text: (mark + text.rstrip("\n") + last).replace("\n", ending).encode(encoding)


TABLE_READERS = {
    "prompt": lambda path, encoding: [row.value for row in read_rows(path, encoding=encoding)],
    "text": lambda path, encoding: [one.text for one in read_parallel(path, encoding=encoding)],
    "source target": lambda path, encoding: [pair.target for pair in read_corpus(path, encoding=encoding)],
    "prompt gold": lambda path, encoding: [
        row.references[0] for row in read_sources(path, target_field="gold", encoding=encoding)
    ],
    "text food": lambda path, encoding: [
        one.attributes["food"] for one in read_attributes(path, None, ["food"], encoding)
    ],
    "text tone": lambda path, encoding: [one.text for one in read_styled(path, None, "tone", encoding)],
    "caption file_name": lambda path, encoding: [one.captions[0] for one in read_captions(path, encoding=encoding)],
}


@pytest.mark.parametrize("columns", TABLE_READERS)
@seeded
@given(
    manner=manners(),
    delimiter=st.sampled_from([",", ";", "\t", None]),
    above=st.sampled_from(["", "My data, 2nd try\n\n", '"Unclosed title\n', "\n" * 30]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    extra=st.sampled_from([[], ["my\nnote"]]),
    has_blanks=st.booleans(),
)
def test_tables_and_json_lines(save, columns, manner, delimiter, above, case, extra, has_blanks):
    (encoding, packed, encode), names, file = manner, [*map(case, columns.split()), *extra], io.StringIO()
    rows = [["a.png" if name.lower() == "file_name" else text for name in names] for text in TEXTS]
    if delimiter is None:
        lines = (json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) for row in rows)
        name, text = "a.jsonl", ("\n" + "\n" * has_blanks).join(lines)
    else:
        rows[1:1] = [[], [""] * len(names)] if has_blanks and len(names) > 1 else [[]] * has_blanks
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([names, *rows])
        name, text = "a.csv", above + file.getvalue()
    assert TABLE_READERS[columns](save(name + packed, encode(text)), encoding) == TEXTS


@seeded
@given(manners())
def test_files_of_lines(save, manner):
    encoding, packed, encode = manner
    tagged = read_tags(save(f"a.conllu{packed}", encode(f"\n{CONLLU}")), None, None, encoding)
    assert [(one.words, one.tags) for one in tagged] == [([" Café"], ["NOUN"]), ([" Go"], ["VERB"])]
    trees = read_trees(save(f"a.mrg{packed}", encode("\n(S (N é)\n\n  (V b))\n\n(X (N c))")), None, encoding)
    assert [(one.words, one.spans) for one in trees] == [([" é", " b"], {(0, 1): "S"}), ([" c"], {(0, 0): "X"})]
    sources, targets = save(f"s{packed}", encode("a\u2028é\n\nc\nd")), save(f"t{packed}", encode("A\nB\n\nD"))
    pairs = read_pairs(sources, targets, encoding=encoding)
    assert [(pair.source, pair.target) for pair in pairs] == [("a\u2028é", "A"), ("d", "D")]


def joined_by_evaluate(first, second):
    return [(one.text, *one.references) for one in read_parallel(first, references=[second])]


def joined_by_train(first, second):
    return [(pair.source, pair.target) for pair in read_pairs(first, second)]


@pytest.mark.parametrize("join", [joined_by_evaluate, joined_by_train])
class TestParallelFiles:
    @pytest.mark.parametrize(
        ("first", "name", "second"),
        [
            ("text\na\n\nc\n", "b.txt", "A\nB\nC\n"),
            ("text,note\na,\n,\nc,\n", "b.jsonl", '"A"\n"B"\n\n"C"\n'),
            ("text\na\n\nc\n", "b.txt", "A\nC\n"),
            ("text\n\na\n\nc\n\n", "b.csv", "text\n\nA\n\nC\n"),
            ("text,note\na,\n\nc,\n", "b.csv", "text,note\nA,\nC,\n\n"),
            ("id,text\n1,a\n,\n2,c\n", "b.csv", "id,text\n1,A\n2,C\n,\n"),
            ("text\na\nb\nc", "b.jsonl", '{"text": "A"}\n{"text": null}\n{"text": "C"}'),
        ],
    )
    def test_a_blank_row_counts_only_if_the_lengths_say_so(self, save, join, first, name, second):
        pairs = join(save("a.csv", first), save(name, second))
        assert [pair for pair in pairs if len(pair) == 2 and all(pair)] == [("a", "A"), ("c", "C")]

    @pytest.mark.parametrize("second", ["text\nA\nB\n\nD\n", "text\nA\nB\nC\n\n"])
    def test_blank_rows_that_fit_either_way_are_refused(self, save, join, second):
        with pytest.raises(InputError, match=r"a\.csv, line 3: this blank row may be"):
            join(save("a.csv", "text\na\n\nc\nd\n"), save("b.csv", second))

    def test_a_stray_carriage_return_is_part_of_its_text(self, save, join):
        pairs = join(save("a.txt", "a\nb\rb\nc\n"), save("b.txt", "A\r\nB\r\nC\rC\r\n"))
        assert pairs == [("a", "A"), ("b\rb", "B"), ("c", "C\rC")]

    def test_ids_may_differ_but_not_in_order_alone(self, save, join):
        first = save("a.csv", "id,text\n1,a\n2,b")
        assert join(first, save("b.csv", "id,text\n2,A\n3,B")) == [("a", "A"), ("b", "B")]
        with pytest.raises(InputError, match="Sort the files alike"):
            join(first, save("b.csv", "id,text\n2,B\n1,A"))

    def test_standard_input_is_only_one_of_them(self, join, monkeypatch):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a")))
        with pytest.raises(InputError, match="Only one"):
            join("-", "-")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "\ufeffid,prompt\n1,a\n\ufeffID,Prompt\n2,b\n", ["a", "b"]),
        ("a.jsonl", '\ufeff"a"\n\ufeff"b"\n', ["a", "b"]),
        ("a.txt", "\ufeffa\n\ufeffb\n", ["a", "b"]),
        ("a.csv", 'prompt\nWell, a 5" nail\n"a; b"\n', ['Well, a 5" nail', "a; b"]),
        ("a.jsonl", '[{"Role": "User", "CONTENT": "Hi"}]', [[{"role": "user", "content": "Hi"}]]),
    ],
)
def test_joined_files_one_column_and_the_case_of_messages(save, name, content, expected):
    assert [row.value for row in read_rows(save(name, content))] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Prompt\nprompt;topic\na;x\nb;y", ["a", "b"]),
        ("Text,\n,\nprompt,topic\na,x\nb,y", ["a", "b"]),
        ("prompt\nText, images and sound\nb", ["Text, images and sound", "b"]),
    ],
)
def test_a_title_that_is_also_a_name_of_a_column(save, content, expected):
    assert [row.value for row in read_rows(save("a.csv", content))] == expected


def test_a_crlf_that_went_through_text_mode_is_one_ending(save):
    outputs, references = save("a.txt", "a\r\r\n\r\r\nc\r\r\n"), save("b.txt", "A\nB\nC\n")
    assert joined_by_evaluate(outputs, references) == [("a", "A"), ("", "B"), ("c", "C")]
    assert [row.value for row in read_rows(save("a.csv", 'prompt\r\r\n"a\r\nb"\r\r\n'))] == ["a\nb"]


def test_columns_of_one_name_are_refused_only_if_they_are_read(save):
    path = save("a.csv", "source,target,target\na,b,c")
    assert [row.value for row in read_rows(path, field="source")] == ["a"]
    with pytest.raises(InputError, match="line 2: two columns are named 'target'"):
        list(read_corpus(path))
    with pytest.raises(InputError, match="line 1: two columns are named 'control'"):
        list(read_rows(save("a.csv", "prompt,control,control\na,food=Thai,length=3")))


def test_controls_as_parquet_and_pandas_keep_them(save):
    rows = '{"prompt": "", "control": {"length": 4.0, "food": null}}\n{"prompt": "", "control": {"length": NaN}}'
    found = [Controls.of(own_controls(row.fields)) for row in read_rows(save("a.jsonl", rows))]
    assert found == [Controls(length=4), Controls()]


@pytest.mark.parametrize("cell", ["food: Thai", ["food=Thai", "cheap"]])
def test_a_control_that_cannot_steer_is_warned_of(cell):
    with pytest.warns(UserWarning, match="steers nothing"):
        assert own_controls({"control": cell}) == {}


def test_what_an_output_was_asked_for_is_read_in_any_letter_case(save):
    [example] = read_parallel(save("a.tsv", 'Text\tTo\tCONTROL\tModel\na\tformal\t{"food": "Thai"}\tours'))
    assert example.asked == ({"food": "Thai"}, None, "formal", None)


def test_lists_and_objects_in_cells(save):
    table = 'prompt\treference\tcontrol\na\t["r", "s"]\t{"food": "Thai"}\nb\t["Hi"] he said\t["length=3"]'
    assert [(row.references, own_controls(row.fields)) for row in read_rows(save("a.tsv", table))] == [
        (("r", "s"), {"food": "Thai"}),
        (('["Hi"] he said',), {"length": "3"}),
    ]
    with pytest.raises(InputError, match=r"line 2: .*'reference' as JSON"):
        list(read_rows(save("a.tsv", "prompt\treference\na\t['r' 's']")))
    with pytest.raises(InputError, match=r"line 2: .*lone surrogate"):
        list(read_rows(save("a.tsv", 'prompt\treferences\na\t["\\ud83d"]')))


def test_null_and_nan_are_empty_cells(save):
    path = save("a.jsonl", '{"text": null}\n{"text": NaN}\n{"text": "a", "reference": NaN}')
    assert [one.text for one in read_corpus(path)] == ["a"]
    [picture] = read_captions(save("a.jsonl", '{"file_name": "a.png", "caption": null}'))
    assert picture.captions == ()


def test_the_encoding_of_references_leaves_results_and_marked_files_alone(save, tmp_path):
    write_jsonl(results := tmp_path / "out.jsonl.gz", [{"format": 1, "text": "é"}])
    references = [save("a.txt", "à".encode("cp1252")), save("b.txt", "\ufeffè")]
    [example] = read_parallel(results, references=references, encoding="cp1252")
    assert (example.text, example.references) == ("é", ("à", "è"))


def test_a_config_is_utf_8_whatever_its_data_is(save):
    assert read_config(save("a.toml", '\ufeffData = "é"\r\n\r\nBatch-Size = 2'), {}) == {"data": "é", "batch_size": 2}
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match=r"line 1: .*Save it as UTF-8\.$"):
            read_config(save("a.toml", 'data = "é"'.encode(encoding)), {"encoding": encoding})


@pytest.mark.parametrize(("name", "content"), [("A.TXT", "é"), ("Metadata.CSV.gz", "file_name;caption\nA.png;é")])
def test_the_captions_in_a_folder_take_the_encoding(tmp_path, name, content):
    (tmp_path / "A.png").touch()
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)(content.encode("cp1252")))
    [row], _ = DiffusionArguments(image=[str(tmp_path)]).read((), InputArguments(encoding="cp1252"))
    assert row.references == ("é",)


def test_labels_are_piped_as_json_lines_too(monkeypatch):
    row = b'{"tokens": ["a"], "upos": ["X"], "tree": "(S (N a))"}'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(row)))
    assert [one.tags for one in read_tags("-", None, None, "utf-8")] == [["X"]]
    sys.stdin.buffer.seek(0)
    assert [one.spans for one in read_trees("-", None, "utf-8")] == [{(0, 0): "S"}]


def test_rows_from_python_are_checked_as_those_of_a_file():
    with pytest.raises(InputError, match="row 2: a text is not valid Unicode at character 2"):
        list(read_corpus(["a", {"source": "b", "target": "c\ud800"}]))


def test_a_list_of_pictures_is_not_silently_learnt_as_text(save, run_cli, tmp_path):
    data = save("metadata.jsonl", '{"file_name": "a.png", "text": "a red square"}')
    command = ["train", "d3pm", "--data", data, "--out", tmp_path / "run", "--steps", 1, "--width", 64, "--layers", 1]
    assert "line 1: it names the picture 'a.png'. Give the pictures' folder with --images" in run_cli(*command).err
    assert run_cli(*command, "--field", "text").status == 0
