"""Up to each limit things work, and past it comes a refusal that names it."""

import gzip
import tracemalloc

import pytest
import torch

import penwright as pw
from penwright.data import Example, read_parallel, read_rows, rows, scan_rows, tables
from penwright.data.lines import read_lines, scan_lines
from penwright.data.trees import MAX_DEPTH, parse_tree
from penwright.metrics import measure
from penwright.metrics.registry import parse_metric
from penwright.options import GenerateOptions
from penwright.training import room
from penwright.training.settings import Settings, read_config


def peak_bytes(act):
    tracemalloc.start()
    try:
        act()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_line_may_have_just_the_limit_and_a_longer_one_shifts_no_other(tmp_path, ending):
    lines = ["\ufeff" + "a" * 8, *("b" * length for length in range(9, 40)), "c" * 8]
    (path := tmp_path / "a.txt").write_bytes(ending.join(lines).encode())
    assert [line for _, line in scan_lines(path, "utf-8", 8)] == ["a" * 8 + "\n", *"?" * 31, "c" * 8]
    with pytest.raises(pw.InputError, match="line 2: longer than the limit of 8"):
        list(read_lines(path, "utf-8", 8))


def test_the_limit_of_a_line_holds_for_a_row_of_many_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_LINE_LENGTH", 11)
    (path := tmp_path / "a.csv").write_text('text,note\n"a\nb","c\nd"\n"a\nb","c\nde"\nz,\n')
    fitting, too_long, *_, last = scan_rows(path)
    assert (fitting.value, last.value) == ("a\nb", "z")
    assert "line 5: " in str(too_long)
    assert "the row passes the limit of 11 characters" in str(too_long)


def test_endless_zeros_are_refused_at_once(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(bytes(100))
    with pytest.raises(pw.InputError, match="line 1: holds a NUL"):
        next(scan_lines(path, "utf-8", 8))


def test_blank_lines_take_no_memory(tmp_path):
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"\n" * 15_000 + b"a"))
    assert peak_bytes(lambda: list(read_rows(path))) < 500_000


@pytest.mark.parametrize("limit", ["MAX_HELD_ROWS", "MAX_HELD_LENGTH"])
def test_a_file_that_is_held_whole(tmp_path, monkeypatch, run_cli, limit):
    (path := tmp_path / "a.csv").write_text("prompt\na\nb\nc")
    monkeypatch.setattr(rows, limit, 3)
    assert len(read_parallel(path, field="prompt")) == 3
    monkeypatch.setattr(rows, limit, 2)
    for command in (["evaluate", path, "--field", "prompt"], ["generate", "--input", path]):
        assert "too much to hold at once" in run_cli(*command).err


def test_the_texts_of_messages_count_as_held(tmp_path, monkeypatch, run_cli):
    (path := tmp_path / "a.jsonl").write_text('{"messages": [{"role": "user", "content": "Hello"}]}')
    monkeypatch.setattr(rows, "MAX_HELD_LENGTH", len("userHello") - 1)
    assert "too much to hold at once" in run_cli("generate", "--input", path).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a" + ".a" * 3000 + " = 1", "longer than the limit"),
        ("# note\n" * 20_000, "over 100,000 characters"),
        ("a = " + "[\n" * 5000, "nested too deep"),
        ("out = 5", "out as the name of one"),
    ],
    ids=range(4),
)
def test_configs(tmp_path, text, message):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(pw.InputError, match=message):
        read_config(path, {})


def test_the_depth_of_a_tree():
    assert parse_tree("(S " * MAX_DEPTH + "a" + ")" * MAX_DEPTH).words == ["a"]
    with pytest.raises(pw.InputError, match="nested more than 1,000 deep"):
        parse_tree("(S " * (MAX_DEPTH + 1) + "a" + ")" * (MAX_DEPTH + 1))


def test_common_subsequences():
    def score(metric, text):
        return measure([[Example(0, text, (text,), None)]], [metric], splitter="spaces")[0][metric].score.value

    assert score("rouge-l", "a b") == 1
    # The whole table would take 25 MB.
    assert peak_bytes(lambda: score("rouge-l", "a b " * 10_000)) < 10_000_000
    for metric, text in [("rouge-l", "a " * 50_001), ("rouge-lsum", "a " * 50_001), ("rouge-lsum", "a\n" * 1001)]:
        with pytest.raises(pw.InputError, match=f"{metric} compares texts of up to"):
            score(metric, text)


@pytest.mark.parametrize(
    "make",
    [
        lambda: GenerateOptions(seed=10**5000),
        lambda: GenerateOptions(seed=(1, 10**31)),
        lambda: Settings(data="a", learning_rate="1e39"),
        lambda: pw.parse_strategy("sample:top_k=" + "9" * 40),
    ],
)
def test_no_number_overflows(make):
    with pytest.raises(pw.OptionError, match="is too large"):
        make()


def test_the_ranges_of_repeated_work(run_cli):
    with pytest.raises(pw.OptionError, match="100"):
        parse_metric("mauve:seeds=101")
    assert "from 0 to 86400" in run_cli("serve", "--drain-seconds", 86_401).err


@pytest.mark.parametrize(
    ("objective", "options"),
    [
        ("d3pm", {"data": ["a"]}),
        ("style", {"style": {"one": ["a"], "other": ["b"]}}),
        ("control:kind=pos", {"data": ["a"]}),
    ],
)
def test_a_network_that_cannot_fit_is_not_built(tmp_path, monkeypatch, objective, options):
    monkeypatch.setattr(room, "_memory", lambda device: 10**6)
    place = {"model": tmp_path} if objective.startswith("control") else {"out": tmp_path / "run"}
    with pytest.raises(pw.OptionError, match="Lower --width or --layers"):
        pw.train(objective, width=128, layers=1, device="cpu", **options | place)


def test_the_largest_network_fits_no_ordinary_machine():
    with pytest.raises(pw.OptionError, match=r"need over 1,649\.3 GB"):
        room.require_room(8192, 128, torch.device("cpu"))


@pytest.mark.parametrize("exhaust", [lambda: bytearray(1 << 60), lambda: torch.empty(1 << 58)])
def test_running_out_of_memory_ends_with_a_message(run_cli, monkeypatch, exhaust):
    monkeypatch.setattr("penwright.cli.app", lambda arguments: exhaust())
    outcome = run_cli("generate")
    assert outcome.status == 2
    assert outcome.err.startswith("penwright: error: out of memory")
