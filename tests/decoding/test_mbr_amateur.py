"""The strategies that consult something beside the model: a utility, or a second model."""

import itertools
import math

import numpy as np
import pytest
import reference
import sacrebleu
from markov import Markov
from tiny_models import END, build_model, build_tokenizer, stock_model

import penwright as pw

TABLE = np.random.default_rng(2).dirichlet(np.ones(5), 5)


def chrf(text, other):
    return sacrebleu.sentence_chrf(text, [other]).score


@pytest.mark.parametrize("utility", ["chrf", chrf])
def test_mbr_ranks_candidates_by_their_mean_agreement_with_the_others(utility):
    ranked = Markov(TABLE).generate([[0]], pw.MBR(samples=20, utility=utility), samples=20, max_new_tokens=9)
    texts = [result.text for result in ranked]
    expected = [np.mean([chrf(text, other) for other in texts[:i] + texts[i + 1 :]]) for i, text in enumerate(texts)]
    assert [result.score for result in ranked] == pytest.approx(sorted(expected, reverse=True))
    assert len(set(texts)) > 15
    assert Markov(TABLE).generate([[0]], pw.MBR(samples=20, utility=utility), max_new_tokens=9)[0].text == texts[0]


def test_mbr_with_exact_match_as_its_utility_finds_the_likeliest_text():
    table = [[0, 0.6, 0.4, 0], [0.3, 0.2, 0.25, 0.25], [0, 0, 0, 1], [0.25] * 4]
    strategy = pw.MBR(samples=100, utility=lambda text, other: float(text == other))
    assert Markov(table).generate([[0]], strategy, max_new_tokens=2)[0].text == "cd"


def test_mbr_streams_only_its_final_choice(tiny):
    options = {"max_new_tokens": 12, "seed": 1}
    [result] = tiny("t5").generate("abc", "mbr:samples=4,utility=rouge-l", **options)
    assert "".join(tiny("t5").stream("abc", "mbr:samples=4,utility=rouge-l", **options)) == result.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mbr:utility=chrff", "Did you mean 'chrf'"),
        ("mbr:utility=diversity", "one text against another"),
        ("amateur", "model"),
    ],
)
def test_a_bad_utility_or_a_missing_amateur_is_refused_when_parsed(spec, message):
    with pytest.raises(pw.OptionError, match=message):
        pw.parse_strategy(spec)


def test_a_wide_contrastive_beam_finds_the_best_plausible_ratio():
    weak, expert = np.random.default_rng(5).dirichlet(np.ones(5), 5), Markov(TABLE)
    expert.companion = {"weak": Markov(weak)}.get

    def score(path):
        steps = list(itertools.pairwise((0, *path)))
        plausible = all(TABLE[step] >= 0.3 * TABLE[step[0]].max() for step in steps)
        return sum(math.log(TABLE[step] / weak[step]) for step in steps) / 4 if plausible else -math.inf

    [found] = expert.generate([[0]], "amateur:model=weak,width=200,plausibility=0.3", max_new_tokens=4)
    best = max(map(score, itertools.product(range(5), repeat=4)))
    assert (found.score, score(found.tokens)) == pytest.approx((best, best), abs=1e-5)


@pytest.mark.parametrize("whole_prompt", [False, True])
@pytest.mark.parametrize(("expert", "amateur"), [("llama", "gpt2"), ("t5", "bart")])
def test_contrastive_decoding_equals_the_plain_formula(tiny, tiny_folder, expert, amateur, whole_prompt):
    prompt, expected = [40, 41, 42], []
    strong = reference.Plain(stock_model(expert), prompt, [END])
    weak = reference.Plain(stock_model(amateur), prompt if whole_prompt else prompt[-1:], [END])
    for _ in range(10):
        ours = strong(expected)[0]
        ours[END] = -math.inf
        gain = ours - (weak(expected)[0] / 0.5).log_softmax(-1)
        expected.append(int(gain.masked_fill(ours < ours.max() + math.log(0.1), -math.inf).argmax()))
    for model in (tiny_folder(amateur), tiny(amateur)):
        strategy = pw.Amateur(model=model, width=1, temperature=0.5, whole_prompt=whole_prompt)
        assert (
            tiny(expert).generate([prompt, [9]], strategy, min_new_tokens=10, max_new_tokens=10)[0].tokens == expected
        )


def test_an_amateur_that_does_not_fit_is_refused(tiny):
    other_words = build_tokenizer()
    other_words.add_tokens(["extra"])
    misfits = {
        "different vocabularies": pw.load(stock_model("gpt2"), other_words),
        "encoder-decoder": tiny("t5"),
        "window of 16": pw.load(build_model("gpt2", n_positions=16), build_tokenizer()),
    }
    for message, amateur in misfits.items():
        with pytest.raises(pw.InputError if "window" in message else pw.OptionError, match=message):
            tiny("llama").generate("abc", pw.Amateur(model=amateur), max_new_tokens=20)
