"""Streaming, stop strings and detokenising."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markov import Markov
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import penwright as pw
from penwright.decoding.text import Detokenizer

MIXED = "오늘 날씨가 좋네요 今天天气很好 🙂"
SPECS = ["greedy", "beam:width=3", "diverse", "sample", "contrastive:k=3", "auto"]


def byte_fallback_tokenizer():
    """As in Llama 2 and Mistral: a leading space is dropped, and unknown characters are spelled in bytes."""
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", "a", "▁a"]
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True))
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    core.decoder = decoders.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=core)


@pytest.fixture(scope="module", params=["byte-level", "byte-fallback"])
def tokenizer(request):
    return (
        AutoTokenizer.from_pretrained("openai-community/gpt2")
        if request.param == "byte-level"
        else byte_fallback_tokenizer()
    )


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(MIXED + "a", min_size=1, max_size=6), st.text(MIXED + "a\n.", max_size=20))
def test_text_only_ever_grows_by_whole_characters(tokenizer, prompt, continuation):
    prompt = "a" + prompt
    head, whole = tokenizer.encode(prompt), tokenizer.encode(prompt + continuation)
    if whole[: len(head)] != head:
        whole = head + tokenizer.encode(continuation)
    detokenizer = Detokenizer(tokenizer)
    text = detokenizer.start(head)
    for token in whole[len(head) :]:
        text = detokenizer.extend(text, [token])
        assert tokenizer.decode(whole).startswith(prompt + text.settled)
    assert prompt + text.settled == tokenizer.decode(whole)


def test_an_unfinished_last_character_reads_as_in_one_whole_decode():
    gpt2 = AutoTokenizer.from_pretrained("openai-community/gpt2")
    detokenizer, tokens = Detokenizer(gpt2), gpt2.encode(MIXED)
    for end in range(len(tokens) + 1):
        assert detokenizer.extend(detokenizer.start(), tokens[:end]).whole == gpt2.decode(tokens[:end])


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_pieces_join_to_the_final_text_even_for_random_bytes(tiny, family, spec):
    model, options = tiny(family), {"max_new_tokens": 60, "min_new_tokens": 40, "seed": 3}
    [whole] = model.generate(MIXED, spec, **options)
    assert whole.text == model.tokenizer.decode(whole.tokens, skip_special_tokens=True)
    for stop in (None, whole.text[-3:]):
        [expected] = model.generate(MIXED, spec, stop=stop, **options)
        stream = model.stream(MIXED, spec, stop=stop, **options)
        assert "".join(stream) == expected.text
        assert stream.result == expected


def test_a_stream_does_no_more_work_than_has_been_read(tiny):
    steps = []
    strategy = pw.Greedy(filters=lambda scores, history: steps.append(len(history.generated)))
    stream = tiny("gpt2").stream("abc", strategy, max_new_tokens=100, min_new_tokens=100)
    next(stream)
    assert 0 < len(steps) < 20


@pytest.mark.parametrize("spec", ["greedy", "beam", "sample", "contrastive"])
@pytest.mark.parametrize(
    ("stop", "text", "tokens", "reason"),
    [
        (("de",), "bc", 4, "stop"),
        (("e", "cde"), "b", 4, "stop"),
        (("b",), "", 1, "stop"),
        (("ab",), "bcdef", 7, "stop"),
        (("cx",), "bcdefabc", 8, "length"),
    ],
)
def test_the_text_ends_before_the_first_stop_string_and_the_prompt_never_counts(spec, stop, text, tokens, reason):
    cycle = Markov(np.roll(np.eye(6), 1, axis=1))
    [result] = cycle.generate([[0]], spec, max_new_tokens=8, stop=stop)
    assert (result.text, len(result.tokens), result.stop_reason) == (text, tokens, reason)
