import random

import numpy as np
import pytest
import torch
from tiny_models import stock_model

import penwright as pw
from penwright.engine.shared import SharedFrontier
from penwright.metrics.judged import language_judge


def texts(letters, seed, lengths=(20, 40)):
    chance = random.Random(seed)
    return ["".join(chance.choices(letters, k=chance.randint(*lengths))) for _ in range(80)]


HUMAN = texts("abcdef", 0)


@pytest.mark.parametrize("family", ["gpt2", "bloom"])
def test_a_feature_is_the_last_state_even_of_a_text_that_starts_another(tiny, family):
    tokens = [(5, 6, 7, 8), (5, 6), (5,), (5, 7), (9, 6), (5, 6)]
    features = language_judge(tiny(family)).features(tokens)
    for text in tokens:
        with torch.no_grad():
            expected = stock_model(family).base_model(torch.tensor([text]))[0][0, -1]
        np.testing.assert_allclose(features[text], expected, atol=1e-4)


def test_lengths_are_matched_unless_that_is_turned_off(tiny):
    metrics = [pw.parse_metric("mauve", model=tiny("gpt2"), match_lengths=match) for match in (True, False)]
    with pytest.warns(UserWarning, match="read 4 tokens"):
        matched, unmatched = pw.evaluate([text[:4] for text in HUMAN], metrics, references=HUMAN).values()
    assert matched.value == pytest.approx(1)
    assert unmatched.value < 0.9
    assert "mean_tokens=4+4|scored=80+80|clusters=8|over_seeds=" in matched.signature
    assert "mean_tokens=4+30" in unmatched.signature


def test_systems_are_told_apart_and_the_human_texts_are_read_once(tiny, monkeypatch):
    read, start = [], SharedFrontier.start
    metric, near, far = pw.parse_metric("mauve", model=tiny("gpt2")), texts("abcdef", 1), texts("uvwxyz", 2)
    alone = pw.evaluate(far, metric, references=HUMAN)[metric.spec]
    monkeypatch.setattr(SharedFrontier, "start", lambda self, prompts: read.extend(prompts) or start(self, prompts))
    good, bad = (estimates[metric.spec] for estimates in pw.measure([near, far], metric, references=HUMAN))
    assert len(read) == 3 * len(HUMAN)
    assert bad.score == alone
    assert good.versus(bad).low > 0.3


def test_empty_outputs_are_left_out_and_long_ones_are_cut(tiny):
    metric, outputs = pw.parse_metric("mauve:match_lengths=false", model=tiny("gpt2")), ["", " ", "a" * 999, *HUMAN[3:]]
    signature = pw.evaluate(outputs, metric, references=HUMAN)[metric.spec].signature
    assert "empty=2" in signature
    assert "scored=78+80" in signature


def test_too_few_texts_are_refused_before_a_judge_is_loaded():
    with pytest.raises(pw.UndefinedScoreError, match="needs 50 texts a side"):
        pw.evaluate(HUMAN[:49], "mauve:model=no/such-model", references=HUMAN[:49])


@pytest.mark.filterwarnings("ignore:mauve read")
def test_chinese_loops_score_far_below_chinese_text():
    chance = random.Random(0)
    parts = [["我", "他", "老师", "妈妈"], ["今天", "昨天", "常常"], ["去学校", "看电影", "吃米饭", "写信"]]
    human, similar = (["".join(map(chance.choice, parts)) + "。" for _ in range(50)] for _ in range(2))
    good, bad = (
        one["mauve"].score for one in pw.measure([similar, [t[:2] * 4 for t in similar]], "mauve", references=human)
    )
    assert good.value > 0.7 > 0.1 > bad.value
    assert "bert-base-multilingual-cased" in good.signature
