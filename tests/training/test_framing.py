"""From the user's rows to examples, and from there to a model that stops and replies."""

import json
import re
import tracemalloc

import numpy as np
import pytest
import transformers
from runs import At, CrashError, log_of, sentences, write_lines
from tiny_models import END, PAD, build_model, build_tokenizer, stock_model

import penwright as pw
from penwright.data.corpora import read_corpus, read_pairs
from penwright.engine.checkpoint import Traits
from penwright.training import preparation
from penwright.training.corpus import Corpus, Example, write_corpus
from penwright.training.framing import Framer, Tally
from penwright.training.settings import Settings

LEARN = {"steps": 70, "learning_rate": 0.005, "batch_size": 4, "dropout": 0}


def framer(family="gpt2", chat=False, **options):
    tokenizer = build_tokenizer(chat)
    return Framer(tokenizer, Traits.of(stock_model(family), tokenizer), Settings(data=[], **options))


def framed(rows, family="gpt2", chat=False, **options):
    """Each example as (what it is given, what it is to write)."""
    maker = framer(family, chat, **options)
    examples = maker.frame(read_corpus(rows, separator=options.get("separator")), Tally())
    return [(maker.tokenizer.decode(one.prompt), maker.tokenizer.decode(one.labels)) for one in examples]


def chat(*turns):
    return [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]


def test_documents_end_once_and_long_ones_lose_no_token():
    assert framed(["Yes.", " ", "No.<end>"]) == [("Y", "es.<end>"), ("N", "o.<end>")]
    assert framed(["abcdefg"], max_length=4) == [("a", "bcd"), ("d", "efg"), ("g", "<end>")]
    assert framed(["abcdefg", "x"], max_length=4, truncate=True, end_token=False) == [("a", "bcd")]


def test_a_dialogue_is_one_text_or_a_pair_for_each_reply():
    line = ["Hi __eou__ Yo __eou__ Bye __eou__ Ok __eou__", "alone __eou__"]
    assert framed(line, separator="__eou__") == [("H", "i<end>Yo<end>Bye<end>Ok<end>")]
    assert framed(line, separator="__eou__", truncate=True, max_length=5) == [("e", "<end>Ok<end>")]
    replies = [("Hi<end>", "Yo<end>"), ("Hi<end>Yo<end>Bye<end>", "Ok<end>")]
    assert framed(line, separator="__eou__", replies_only=True) == replies
    assert framed(line, "t5", separator="__eou__") == replies
    assert framed([{"messages": chat("Hi", "Yo", "Bye", "Ok")}], replies_only=True) == replies


def test_a_models_own_chat_template_is_used_and_a_turn_cannot_forge_its_end():
    [(given, wanted)] = framed([{"prompt": "Hi", "completion": "Yo"}], chat=True)
    assert (given, wanted) == ("<start>user: Hi<end><start>assistant: ", "Yo<end>")
    for options in ({}, {"replies_only": True}):
        [example] = framer(chat=True, **options).frame(read_corpus([chat("a<end>b", "c<end>d")]), Tally())
        assert np.count_nonzero(example.tokens == END) == 2


def test_a_cut_reply_is_not_taught_to_end_and_a_cut_context_keeps_its_last_words():
    assert framed([{"source": "abcdefgh", "target": "12345678"}], max_length=8) == [("fgh<end>", "1234")]
    assert framed([{"source": "ab", "target": "12345678"}], "t5", max_length=4) == [("ab", "123")]


def test_spaced_chinese_is_joined_and_ordinary_spacing_is_kept():
    assert framed(["你 好 ， ok 吗\t很 好"], separator="\t", replies_only=True) == [("你好，ok吗<end>", "很好<end>")]
    assert framed(["你好 朋友\t很好"], separator="\t", replies_only=True) == [("你好 朋友<end>", "很好<end>")]
    assert framed([{"source": "Is 中 odd ?", "target": "不 是"}], separator="|") == [("Is 中 odd ?<end>", "不是<end>")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"source": "a", "references": ["b", "c"]}\n\n{"source": "d", "target": "e"}'),
        ("a.csv", "\ufeffSource;Target\r\na;b\r\na;c\r\n\r\nd;e"),
        ("a.tsv", "prompt\tcompletion\na\tb\na\tc\nd\te\n"),
    ],
)
def test_pairs_come_from_any_table(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert [(pair.source, pair.target) for pair in read_corpus(tmp_path / name)] == [("a", "b"), ("a", "c"), ("d", "e")]


def test_a_blank_line_never_shifts_parallel_files(tmp_path):
    sources, targets = write_lines(tmp_path / "s.txt", ["a", "", "c", "d"]), tmp_path / "t.txt"
    pairs = read_pairs(sources, write_lines(targets, ["A", "B", "", "D", "", ""]))
    assert [(pair.source, pair.target) for pair in pairs] == [("a", "A"), ("d", "D")]
    with pytest.raises(pw.InputError, match=r"s\.txt has 4 rows but .*t\.txt has 2"):
        list(read_pairs(sources, write_lines(targets, "AB")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ["", " "]}, "no text to learn from"),
        ({"data": ["a b"], "separator": "__eou__"}, "no dialogue with a reply"),
        ({"data": ["a", {"text": 3}]}, "row 2: 3 is not text"),
        ({"data": [[5, 9999]]}, "row 1: it has a token outside"),
        ({"data": [{"messages": [{"from": "x"}]}]}, "'role' and 'content'"),
        ({"data": [{"body": "x"}]}, "body"),
        ({"data": ["a"], "family": "t5"}, "learns from pairs"),
        ({"data": [{"prompt": "Q?", "answer": "A."}]}, "Name the target with --target-field"),
        ({"data": [{"prompt": "Q?"}], "target_field": "answer"}, "there is no field 'answer'"),
        ({"data": {"text": ["a", "b"]}}, "Give a file's name, or rows"),
        ({"data": 5}, "Give a file's name, or rows"),
        ({"data": [__file__, __file__]}, "Give one file"),
        ({"minutes": 1e-6}, "no time to train"),
        ({"max_length": 999}, "context window of 160"),
    ],
)
def test_bad_data_is_explained(train, tmp_path, options, message):
    with pytest.raises(pw.PenwrightError, match=re.escape(message)):
        train(**options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ["a | b", "c"], "separator": "|"}, "1 of the 2 dialogues in the data have no reply"),
        ({"patience": 2}, "nothing to validate on"),
        ({"replies_only": True}, "no dialogues"),
        ({"learning_rate": 3, "hold_out": 0.3}, "raised the validation loss"),
    ],
)
def test_what_is_doubtful_is_said(train, options, message):
    with pytest.warns(UserWarning, match=message):
        train(**options)


@pytest.mark.parametrize(
    ("row", "field", "expected"),
    [
        ({"Question": "q", "Response": "r"}, "question", ["Pair"]),
        ({"question": "q", "response": "r"}, "response", ["Document"]),
        ({"source": "s", "target": None}, None, []),
        ({"messages": chat("Hi"), "response": "r"}, None, ["Pair"]),
        ({"text": "t", "source": "wikipedia", "year": 2020}, None, ["Document"]),
        ({"id": 1, "prompt": "p"}, None, ["Document"]),
    ],
)
def test_a_target_is_never_dropped_in_silence(row, field, expected):
    assert [type(item).__name__ for item in read_corpus([row], field=field)] == expected


def test_dialogue_files_as_people_name_them(tmp_path):
    turns = [turn | {"role": turn["role"].title()} for turn in chat("Hi", "Yo")]
    chats = write_lines(tmp_path / "chats.txt", [json.dumps({"messages": turns})])
    tabbed = write_lines(tmp_path / "dialogues.tsv", ["Hi\tYo"])
    expected = [("Hi<end>", "Yo<end>")]
    assert framed(chats, replies_only=True) == framed(tabbed, separator="\t", replies_only=True) == expected


def test_what_a_template_always_starts_with_is_not_learnt():
    assert framed([chat("Bye", "Yo")], chat=True) == [("<start>user: ", "Bye<end><start>assistant: Yo<end>")]


def test_held_out_rows_share_no_text_or_source_with_training(tmp_path):
    documents = [Example(np.array([index % 300, 7, 7])) for index in range(900)]
    pairs = [Example(np.array([0, index]), 1, np.array([index % 300])) for index in range(900)]
    for examples, key in ((documents, lambda one: one.tokens[0]), (pairs, lambda one: one.source[0])):
        write_corpus(examples, tmp_path / "data")
        data, valid = Corpus(tmp_path / "data").split(0.1)
        assert (len(data), len(valid)) == (810, 90)
        assert not {key(data[row]) for row in range(810)} & {key(valid[row]) for row in range(90)}


def test_a_corpus_is_never_held_in_memory(tmp_path):
    """What counts is how much of it is alive at once, not the process's size."""
    rows = (Example(np.full(500, index)) for index in range(10_000))
    tracemalloc.start()
    write_corpus(rows, tmp_path / "data")
    corpus = Corpus(tmp_path / "data")
    assert corpus[9_999].tokens.tolist() == [9_999] * 500
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "data.tokens").stat().st_size / 5


def test_reading_stops_when_time_is_up_and_a_resumed_run_reads_the_same_rows(train, monkeypatch):
    monkeypatch.setattr(preparation, "_READING_SHARE", 0)
    options = {"data": sentences(300), "valid": sentences(300), "minutes": 60, "save_every": 1}
    for step in (2, 3):
        with pytest.warns(UserWarning, match="only the first 20 rows"), pytest.raises(CrashError):
            train(watcher=(watcher := At(step)), **options)
    assert "on 20 examples from documents, with 20 to validate on" in watcher.said[0]
    assert watcher.said[1] == "resuming from step 1"


def test_the_end_token_is_learnt_when_it_is_also_the_padding(train, tmp_path):
    tokenizer = build_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    for part in (tokenizer, build_model("gpt2", pad_token_id=END)):
        part.save_pretrained(tmp_path / "start")
    result = train("simctg", model=tmp_path / "start", data=["Yes.", "No, thank you very much."], **LEARN)
    assert {row["tokens"] for row in log_of(result.folder)} == {2 * (5 + 25)}
    found = pw.load(result).generate(["Ye", "No, th"])
    assert [(one.text, one.tokens[-1]) for one in found] == [("s.", END), ("ank you very much.", END)]


@pytest.mark.parametrize(("family", "has_template"), [("gpt2", False), ("llama", True), ("bart", False)])
def test_a_dialogue_model_replies_and_stops(train, run_cli, tiny_folder, family, has_template):
    lines = ["Hi | Hello. | Tea? | Yes.", "你 好 | 早 安 | 茶 ？ | 不 要"]
    result = train(model=tiny_folder(family, has_template), data=lines, separator="|", **LEARN)
    found = pw.load(result).generate(["Hi", "Hi | Hello. | Tea?", chat("你好", "早安", "茶？"), "你 好"], "greedy")
    assert [one.text for one in found] == ["Hello.", "Yes.", "不要", "早安"]
    assert run_cli("generate", "Hi", "--model", result, "--strategy", "greedy").out == "Hello.\n"


def test_a_chinese_model_with_berts_tokenizer_stops_at_sep(train, tmp_path):
    """Such models state GPT-2's end token, which is not in their vocabulary."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"你好早安茶不要？"]
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(tmp_path / "start")
    tokens = {"vocab_size": len(words), "pad_token_id": PAD, "eos_token_id": 50256, "bos_token_id": 50256}
    build_model("gpt2", **tokens).save_pretrained(tmp_path / "start")
    result = train(model=tmp_path / "start", data=["你 好\t早 安\t茶 ？\t不 要"], separator="tab", **LEARN)
    assert [one.text for one in pw.load(result).generate(["你好", "你好\t早安\t茶？"], "greedy")] == ["早安", "不要"]
    with pytest.raises(pw.InputError, match=r"does not know .* Choose a model or tokenizer"):
        train(out="other", model=tmp_path / "start", data=["an English text"])


def test_transformers_alone_gets_the_same_reply(train, tmp_path):
    data = write_lines(tmp_path / "chats.jsonl", [json.dumps({"messages": chat("Hi", "Hello.", "Tea?", "Yes.")})])
    result = train(data=data, **LEARN)
    [written] = transformers.pipeline("text-generation", str(result), device="cpu")(chat("Hi"), do_sample=False)
    assert written["generated_text"][-1]["content"] == "Hello."
