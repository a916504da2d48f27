import random

import pytest

from penwright.metrics import UndefinedScoreError, evaluate


def values(outputs, metrics, **options):
    return [round(score.value, 4) for score in evaluate(outputs, metrics, **options).values()]


def test_the_published_recipe_drops_the_last_word():
    assert values("a b a b a b", ["rep-2", "rep-3", "rep-4", "diversity"]) == [50, 33.3333, 0, 0.3334]
    assert values("a b a b a b", [f"rep-{n}:keep_last=true" for n in (2, 3, 4)]) == [60, 50, 33.3333]


def test_repetition_is_within_a_text_and_distinctness_is_across_texts():
    assert values(["a b c d", "a b c d", ""], ["rep-2", "distinct-2", "length"]) == [0, 0.5, 2.6667]


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_distinct_equals_a_plain_count(n):
    draw = random.Random(0)
    texts = [draw.choices("abcdefg", k=draw.randrange(20)) for _ in range(50)]
    grams = [tuple(words[start : start + n]) for words in texts for start in range(len(words) - n + 1)]
    [score] = evaluate(map(" ".join, texts), f"distinct-n:n={n}").values()
    assert score.value == pytest.approx(len(set(grams)) / len(grams))
    assert score.low < score.value < score.high


def test_unspaced_text_is_counted_in_characters_and_korean_in_words():
    assert values("好的好的好的", ["rep-2", "length"]) == [50, 6]
    assert values("好的好的好的", "length", splitter="spaces") == [1]
    assert values("고양이가 잔다", "length") == [2]


def test_one_stray_text_does_not_change_the_splitter():
    assert values(["one two"] * 9 + ["好" * 500 + " two"], "length") == [2]


@pytest.mark.parametrize(("metric", "words"), [("rep-2", 3), ("diversity", 5), ("distinct-3", 3)])
def test_texts_that_are_all_too_short_have_no_score(metric, words):
    with pytest.raises(UndefinedScoreError, match=f"no text has {words} words"):
        evaluate(["a b", ""], metric)
