import pytest

from penwright.data import Example, read_parallel
from penwright.errors import InputError


@pytest.fixture
def file(tmp_path):
    def file(name, content):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return file


def test_blank_lines_keep_their_place(file):
    examples = read_parallel(
        file("out", "a\n\nc\n\n"),
        references=[file("ref0", "A\nB\nC\nD\n\n\n"), file("ref1", "\nB2\n\nD2")],
        sources=file("source.csv", "source\n1\n2\n3\n4\n"),
    )
    assert examples == [
        Example(0, "a", ("A",), "1"),
        Example(1, "", ("B", "B2"), "2"),
        Example(2, "c", ("C",), "3"),
        Example(3, "", ("D", "D2"), "4"),
    ]


def test_results_bring_their_own_prompts_and_references_unless_replaced(file):
    results = file("out.jsonl", '{"id": "x", "prompt": "p", "text": "", "references": ["r"]}')
    assert read_parallel(results) == [Example("x", "", ("r",), "p")]
    others = file("ref.jsonl", '{"references": ["s", "t"]}')
    assert read_parallel(results, references=[others]) == [Example("x", "", ("s", "t"), "p")]


def test_different_lengths_give_both_counts(file):
    with pytest.raises(InputError, match=r"out has 3 rows but .*ref has 2"):
        read_parallel(file("out", "a\n\nb\n"), references=[file("ref", "a\nb\n")])


def test_the_same_ids_in_another_order_are_refused(file):
    outputs = file("out.jsonl", '{"id": 1, "text": "a"}\n{"id": 2, "text": "b"}')
    with pytest.raises(InputError, match=r"line 2: has id 2 where .*line 1 has 1"):
        read_parallel(outputs, references=[file("ref.csv", "id,reference\n2,b\n1,a")])
