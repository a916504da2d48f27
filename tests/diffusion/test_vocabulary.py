import itertools
import unicodedata

import numpy as np
import pytest
import transformers
from diffusion_runs import TEXTS, save_masked_lm
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import build_tokenizer

import penwright as pw
from penwright.diffusion.vocabulary import Vocabulary
from penwright.diffusion.words import Kind, best_kinds

UNITS = ("characters", "words", "subwords")


def learn(texts, unit):
    return Vocabulary.learn(texts, unit, 0 if unit == "characters" else 500, 2)


@pytest.mark.parametrize("unit", [*UNITS, "bytes"])
def test_korean_japanese_and_odd_spacing_round_trip(unit):
    texts = [*TEXTS, "コーヒーを飲む 👩‍👩‍👧", "two  spaces\tand\na line", "a literal <unk> and [MASK]", "नमस्ते दुनिया"]
    vocabulary = Vocabulary(build_tokenizer().backend_tokenizer) if unit == "bytes" else learn(texts, unit)
    assert [vocabulary.decode(tokens.tolist()) for tokens in vocabulary.encode(texts)] == [f" {one}" for one in texts]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(min_size=1).filter(str.strip), st.sampled_from(UNITS), st.integers(4, 9))
def test_any_text_survives_being_cut_into_windows(text, unit, limit):
    vocabulary = learn([text], unit)
    windows = list(vocabulary.windows(vocabulary.encode([text])[0], limit))
    assert all(0 < len(window) <= limit for window in windows)
    assert vocabulary.decode(np.concatenate(windows).tolist()) == " " + unicodedata.normalize("NFC", text.strip())


def test_a_long_text_is_cut_before_words():
    text = "seven eleven one " * 3000
    vocabulary = learn([text], "characters")
    pieces = [vocabulary.decode(window.tolist()) for window in vocabulary.windows(vocabulary.encode([text])[0], 32)]
    assert "".join(pieces) == " " + text.strip()
    assert {piece[0] for piece in pieces} == {" "}


def test_japanese_words_are_characters_and_korean_ones_lie_between_spaces():
    vocabulary = learn(TEXTS, "words")
    assert vocabulary.spell(vocabulary.given(" 猫は犬 개를")) == [" 猫", "は", "犬", " 개를"]


def test_decomposed_hangul_is_read_as_composed():
    vocabulary = learn(TEXTS, "subwords")
    assert vocabulary.given(unicodedata.normalize("NFD", " 고양이가")) == vocabulary.given(" 고양이가")


def test_word_pieces_are_spaced_as_people_type(tmp_path):
    vocabulary = Vocabulary(transformers.AutoTokenizer.from_pretrained(save_masked_lm(tmp_path)).backend_tokenizer)
    text = " a well-known bird (blue) likes cats, and it's green!猫犬"
    assert vocabulary.decode(vocabulary.given(text)) == text


@pytest.mark.parametrize(
    ("unit", "complaint"), [("words", "'zebra' is outside"), ("characters", "'zebra' .* lacks 'z'")]
)
def test_an_unknown_word_is_named(unit, complaint):
    with pytest.raises(pw.InputError, match=complaint):
        learn(TEXTS, unit).given(" the zebra sees")


@pytest.mark.parametrize("words", [None, 1, 2, 3, 5, 6])
def test_the_best_kinds_are_those_of_a_search_through_all_spellings(words):
    pieces = {Kind.SPACED: " a", Kind.ATTACHED: "b", Kind.BLANK: " "}
    scores = np.full((20, 6, len(Kind)), -np.inf)
    scores[:, 0, Kind.GAP_AFTER_SPACE] = 0
    scores[:, 1:, :3] = np.random.default_rng(0).normal(size=(20, 5, 3))
    spelt = {row: "".join(map(pieces.get, row)) for row in itertools.product(pieces, repeat=5)}
    tidy = [
        row
        for row, text in spelt.items()
        if text == " " + " ".join(text.split()) and words in (None, len(text.split()))
    ]
    found, is_possible = best_kinds(scores, words and np.full(20, words))
    assert is_possible.tolist() == [bool(tidy)] * 20
    for own, kinds in zip(scores, found, strict=True) if tidy else ():
        assert tuple(kinds[1:]) == max(tidy, key=lambda row, own=own: own[range(1, 6), row].sum())
