"""The repetition filters against naive definitions and transformers' own."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from penwright.decoding.filters import History
from penwright.decoding.strategy import parse_strategy

SIZE = 4
LOGITS = np.array([1.5, -2.0, 0.5, -0.25], np.float32)
texts = st.lists(st.integers(0, SIZE - 1), max_size=25)
prompts = st.lists(st.integers(0, SIZE - 1), min_size=1, max_size=12)
quick = settings(derandomize=True, max_examples=150, deadline=None)


def filtered(options, prompt, generated):
    scores = LOGITS.copy()
    history = History(tuple(prompt), tuple(generated), lambda tokens: "".join("abc\n"[token] for token in tokens))
    for apply in parse_strategy(f"greedy:{options}").all_filters():
        apply(scores, history)
    return scores


def by_transformers(processor, tokens):
    return processor(torch.tensor([tokens]), torch.from_numpy(LOGITS)[None].clone())[0].numpy()


@quick
@given(prompts, texts, st.integers(1, 5))
def test_blocking_equals_transformers(prompt, generated, size):
    expected = by_transformers(transformers.NoRepeatNGramLogitsProcessor(size), prompt + generated)
    np.testing.assert_array_equal(filtered(f"no_repeat_ngram={size}", prompt, generated), expected)


@quick
@given(prompts, texts, st.integers(1, 4), st.integers(4, 12), st.booleans())
def test_blocking_sees_only_its_window_and_the_prompt_if_asked(prompt, generated, size, window, count_prompt):
    seen = ((prompt if count_prompt else []) + generated)[-window:]
    ngrams = [seen[index : index + size] for index in range(len(seen) - size + 1)]
    expected = [[*seen, token][-size:] in ngrams for token in range(SIZE)]
    scores = filtered(f"no_repeat_ngram={size},ngram_window={window},ngram_prompt={count_prompt}", prompt, generated)
    assert np.isinf(scores).tolist() == expected


@pytest.mark.parametrize(
    ("text", "banned"),
    [("ab\nab", "\n"), ("abc\nab", ""), ("\n\nc\n\n", "c"), ("a" * 11, ""), ("a" * 12, "a")],
)
def test_sparing_words_bans_only_between_words_until_the_repeat_is_long(text, banned):
    tokens = ["abc\n".index(letter) for letter in text]
    scores = filtered("no_repeat_ngram=3,ngram_spare_words=true", tokens[:1], tokens[1:])
    assert "".join(letter for letter, score in zip("abc\n", scores, strict=True) if np.isinf(score)) == banned


def test_a_run_of_chinese_characters_is_not_one_word():
    history = History((0,), (0,), lambda tokens: "".join("哈a"[token] for token in tokens))
    assert not any(map(history.continues_word, range(2)))


@quick
@given(prompts, texts)
def test_repetition_penalty_equals_transformers(prompt, generated):
    expected = by_transformers(transformers.RepetitionPenaltyLogitsProcessor(1.3), prompt + generated)
    np.testing.assert_allclose(filtered("repetition_penalty=1.3", prompt, generated), expected, rtol=1e-6)


@quick
@given(prompts, texts)
def test_presence_and_frequency_count_generated_tokens(prompt, generated):
    expected = [LOGITS[token] - 0.5 * (token in generated) - 0.25 * generated.count(token) for token in range(SIZE)]
    np.testing.assert_allclose(filtered("presence_penalty=0.5,frequency_penalty=0.25", prompt, generated), expected)


@quick
@given(prompts, texts, st.integers(1, 3), st.booleans())
def test_dry_grows_with_the_longest_repeat_that_a_token_would_extend(prompt, generated, allowed, breakers):
    text, expected = prompt + generated, LOGITS.astype(float)
    for token in range(SIZE):
        runs = [[*text[len(text) - length :], token] for length in range(1, len(text))]
        runs = [run for run in runs if not (breakers and 3 in run)]
        repeated = [len(run) - 1 for run in runs if any(text[i : i + len(run)] == run for i in range(len(text)))]
        if max(repeated, default=0) >= allowed:
            expected[token] -= 0.8 * 1.75 ** (max(repeated) - allowed)
    scores = filtered(f"dry=0.8,dry_allowed={allowed},dry_breakers={breakers}", prompt, generated)
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_dry_stays_finite_on_an_endless_loop():
    scores = filtered("dry=100,dry_base=100", [0], [0] * 5000)
    assert np.isfinite(scores).all()
    assert scores.argmin() == 0
