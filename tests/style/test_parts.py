import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from penwright.style.classifier import WIDTHS, Classifier
from penwright.style.deletion import budget, delete
from penwright.style.english import mended
from penwright.style.fluency import UNKNOWN, Trigrams
from penwright.style.sentences import LONGEST, is_fixed, sentences_of
from penwright.style.surface import Spelling, pieces

SPELLING = Spelling({"the": "the", "maria": "maria", "paris": "Paris", "i": "I"}, {"the"})


def naive_logits(classifier, words):
    vectors = functional.pad(classifier.embed.weight[words].T, (0, max(0, 5 - len(words))))
    kernels = (own.permute(2, 1, 0) for own in classifier.filters.split(WIDTHS))
    pooled = torch.cat([functional.conv1d(vectors, kernel).amax(1) for kernel in kernels])
    return classifier.head((pooled + classifier.bias).relu())


def naive_deletion(classifier, words, style, alpha, beta, kept):
    left, order = [*range(len(words))], []
    for _ in range(min(budget(len(words), beta), kept.count(False))):
        variants = {place: [words[one] for one in left if one != place] for place in left if not kept[place]}
        chance, place = min(
            (naive_logits(classifier, own).softmax(0)[style], -place) for place, own in variants.items()
        )
        left.remove(-place)
        order.append(-place)
        if chance < alpha:
            break
    return order


@pytest.mark.parametrize(("alpha", "beta"), [(0.3, 0.5), (0, 0), (0.15, 0.75), (1, 0.5)])
@torch.no_grad()
def test_batched_deletion_is_that_of_one_pass_for_each_variant(alpha, beta):
    torch.manual_seed(0)
    classifier, random = Classifier(40, 3).eval(), np.random.default_rng(0)
    classifier.embed.weight.mul_(40)
    sentences = [random.permutation(40)[:length] for length in (1, 2, 3, 4, 5, 6, 6, 7, 9, 12)]
    products = classifier.products(classifier.embed.weight)
    logits = classifier(products, sentences)
    torch.testing.assert_close(
        logits, torch.stack([naive_logits(classifier, one) for one in sentences]), atol=1e-4, rtol=0
    )
    styles, kept = logits.argmax(1).tolist(), [(random.random(len(one)) < 0.2).tolist() for one in sentences]
    found = delete(classifier, products, sentences, styles, alpha, [budget(len(one), beta) for one in sentences], kept)
    cases = zip(sentences, styles, kept, strict=True)
    assert [one.order for one in found] == [naive_deletion(classifier, [*a], b, alpha, beta, c) for a, b, c in cases]


def test_the_budget_is_exact():
    assert [budget(*case) for case in ((10, 0.8), (1, 0), (4, 0), (7, 0.5), (3, 1))] == [2, 0, 3, 3, 0]


def test_trigrams_are_interpolated_kneser_ney():
    texts = [np.random.default_rng(seed).integers(5, size=seed % 6).tolist() for seed in range(20)]
    grams = {
        3: Counter(gram for text in texts for gram in zip(["e", "e", *text], ["e", *text], [*text, "e"], strict=False))
    }
    for order in (2, 1):
        grams[order] = Counter(gram[1:] for gram in grams[order + 1])

    def chance(gram):
        lower = chance(gram[1:]) if len(gram) > 1 else 1 / (len(grams[1]) + 1)
        after = [count for other, count in grams[len(gram)].items() if other[:-1] == gram[:-1]]
        return (max(grams[len(gram)][gram] - 0.75, 0) + 0.75 * len(after) * lower) / sum(after) if after else lower

    asked = [[], [1, 2, 3], [4, 4, UNKNOWN, 0], texts[5]]
    expected = [
        sum(math.log(chance(one)) for one in zip(["e", "e", *t], ["e", *t], [*t, "e"], strict=False)) for t in asked
    ]
    assert Trigrams.count(texts).log_probabilities(asked) == pytest.approx(expected)
    assert sum(chance((1, 2, word)) for word in (*range(5), "e", UNKNOWN)) == pytest.approx(1)


def test_typed_and_tokenised_text_give_the_same_words():
    typed = "We DIDN’T pay $4.50, at O'Neil's top-notch café... See https://a.b/c?d\n猫は好き。Yes!"
    tokenised = (
        "we did n't pay $ 4.50 , at o'neil 's top-notch cafe\u0301 ... see https://a.b/c?d\n猫 は 好 き 。 yes !"
    )
    found = [[" ".join(one.words) for one in sentences_of(text)] for text in (typed, tokenised)]
    first = "we did n't pay $ 4.50 , at o'neil 's top-notch café ..."
    assert found == [[first, "see https://a.b/c?d", "猫 は 好 き 。", "yes !"]] * 2


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("The soup  was awful, sadly.", "the soup was lovely , sadly .", "The soup  was lovely, sadly."),
        ("the soup was awful .", "the soup was n't good , no .", "the soup was n't good , no ."),
        ("The soup was awful.", "the soup was n't good , no .", "The soup wasn't good, no."),
        ("It isn’t good.", "it is good .", "It is good."),
        ("It’s awful.", "it 's what i 'd like !", "It’s what I’d like!"),
        ("Awful soup.", "lovely soup .", "Lovely soup."),
        ("Sadly, the soup.", "the soup .", "The soup."),
        ("The soup.", "love the soup .", "Love the soup."),
        ("Maria cooks.", "our maria cooks .", "Our Maria cooks."),
        ("Not iPhone quality.", "iphone quality .", "iPhone quality."),
        ("Bad 5 stars.", "5 stars .", "5 stars."),
        ("The Soup Was Awful", "the soup was very good", "The Soup Was Very Good"),
        ("I can't go.", "i can go .", "I can go."),
        ("It was AWFUL!", "it was so good !", "It was SO GOOD!"),
        ('An "awful" soup (bad).', 'an " ideal " soup ( in paris ) .', 'An "ideal" soup (in Paris).'),
        ("\t这个菜很差。 ", "这 个 菜 非 常 好 。", "\t这个菜非常好。 "),
    ],
)
def test_new_words_follow_the_texts_own_spacing_and_case(text, words, expected):
    [sentence] = sentences_of(text)
    before, after = pieces(text, [(sentence, words.split())], SPELLING)
    assert ("".join(before), "".join(after), len(before)) == (text, expected, len(after))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Rude was there at 5 p.m. and\nleft. It's bad.\nNo", ["Rude 5", "", ""]),
        ("Burger King in LA was AWFUL, I say.", ["Burger King LA"]),
        ("Great Wall Buffet is bad. Grace is too.", ["Great Wall Buffet", "Grace"]),
        ("See (www.bad-food.com/a), #awful, AT&T or <b>it</b>.", ["( www.bad-food.com/a ) #awful AT&T <b>it</b>"]),
        ("बुरा है। 「差」", ["", "「 」"]),
    ],
)
def test_names_and_addresses_are_known_in_whole_sentences(text, expected):
    def kept(one):
        return " ".join(
            word
            for word, is_name in zip(one.typed, one.names({"grace": "Grace"}), strict=True)
            if is_name or is_fixed(word)
        )

    assert [*map(kept, sentences_of(text))] == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("i wo n't go", "i wo go", "i will go"),
        ("i can go", "i can n't go", "i ca n't go"),
        ("it is n't bad", "it looks n't bad", "it looks not bad"),
        ("an awful and a apple", "an great and a apple", "a great and a apple"),
        ("a bad hour", "a odd hour", "an odd hour"),
    ],
)
def test_english_words_follow_their_new_neighbours(old, new, expected):
    assert mended(old.split(), new.split()) == expected.split()


_PARTS = [*"aB .!\n,'’(\"猫\u0301\x1c😀_5@#", "n't", "The ", "İ", "a " * LONGEST]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_PARTS), max_size=12).map("".join), st.integers(0, 9), st.integers(0, 2))
def test_any_text_is_kept_whole_round_an_edit(text, start, size):
    sentences = [*sentences_of(text)]
    assert "".join(word for one in sentences for word in one.typed) == "".join(text.split())
    assert pieces(text, [(one, one.words) for one in sentences], SPELLING) == [[text], [text]]
    before, after = pieces(
        text, [(one, [*one.words[:start], "zz", *one.words[start + size :]]) for one in sentences], SPELLING
    )
    assert ("".join(before), "".join(after).lower().count("zz")) == (text, len(sentences))
