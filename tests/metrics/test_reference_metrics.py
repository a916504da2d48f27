import random
import unicodedata

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from penwright.errors import OptionError
from penwright.metrics import UndefinedScoreError, evaluate, measure, pairwise_utility

ROUGES = {"rouge-1": "rouge1", "rouge-2": "rouge2", "rouge-l": "rougeL", "rouge-lsum": "rougeLsum"}


def texts(count, seed, longest=90):
    draw = random.Random(seed)
    words = ["the", "The", "cat", "dog's", "sat,", "on", "a_mat.", "3.5", "well-fed", "—", "\n"]
    return ["so " + " ".join(draw.choices(words, k=draw.randrange(longest))) for _ in range(count)]


def per_example(spec, outputs, references):
    [estimates] = measure([outputs], spec, references=references)
    return estimates[spec].statistics[:, 0]


def test_sacrebleus_own_example():
    scores = evaluate(
        ["The dog bit the man.", "It wasn't surprising.", "The man had just bitten him."],
        ["bleu", "chrf"],
        references=[
            ["The dog bit the man.", "The dog had bit the man."],
            ["It was not unexpected.", "No one was surprised."],
            ["The man bit him first.", "The man had bitten the dog."],
        ],
    )
    assert [round(score.value, 2) for score in scores.values()] == [48.53, 59.73]
    assert "tokenizer=13a" in scores["bleu"].signature
    assert "refs=2" in scores["bleu"].signature


@pytest.mark.parametrize(
    ("spec", "scorer"),
    [
        ("bleu:lowercase=true,tokenize=none", sacrebleu.BLEU(lowercase=True, tokenize="none")),
        ("bleu:order=2,smooth=add-k", sacrebleu.BLEU(max_ngram_order=2, smooth_method="add-k")),
        ("chrf:word_order=2,beta=1,char_order=4", sacrebleu.CHRF(word_order=2, beta=1, char_order=4)),
    ],
)
def test_options_and_missing_references_reach_sacrebleu(spec, scorer):
    outputs, streams = ["", *texts(19, 0)], [texts(20, 1), [None] * 10 + texts(10, 2)]
    score = evaluate(outputs, spec, references=zip(*streams, strict=True))[spec]
    assert score.value == pytest.approx(scorer.corpus_score(outputs, streams).score)
    assert "refs=1-2" in score.signature


@pytest.mark.parametrize(("spec", "name"), ROUGES.items())
def test_rouge_equals_rouge_score(spec, name):
    outputs, references = ["", "?", *texts(58, 0)], list(zip(texts(60, 1), texts(60, 2, 9), strict=True))
    scorer = RougeScorer([name])
    expected = [scorer.score_multi(given, text)[name].fmeasure for text, given in zip(outputs, references, strict=True)]
    assert per_example(spec, outputs, references) == pytest.approx(expected)


def test_cider_equals_pycocoevalcap():
    outputs = ["a dog runs on the grass", "a cat cat cat sleeps", "", "two men ride bikes down a long steep hill today"]
    references = [
        ["a dog runs across the grass", "the dog is running"],
        ["a cat sleeps on a sofa"],
        ["a bird"],
        ["two men ride bikes", "men on bikes", "a hill"],
    ]
    from_version_1_2 = [2.720724466719131, 1.765240667459205, 0.0, 1.3742685548581748]
    assert per_example("cider", outputs, references) == pytest.approx(from_version_1_2)


def test_cider_has_no_value_when_no_ngram_is_rare():
    with pytest.raises(UndefinedScoreError, match="two or more different"):
        evaluate(["a cat", "a dog"], "cider", references=["a cat", "a cat"])


@pytest.mark.parametrize(
    ("output", "reference", "splitter", "tokenizer", "rouge_1"),
    [
        ("我喜欢猫。", "我喜欢狗。", "chinese", "zh", 3 / 4),
        ("GPT2は猫が好き", "GPT2は犬が好き", "unspaced", "char", 5 / 6),
        ("고양이가 잔다", "고양이는 잔다", "korean", "char", 5 / 6),
        (unicodedata.normalize("NFD", "고양이가 잔다"), "고양이가 잔다", "korean", "char", 1),
        ("बिल्ली सो रही है", "कुत्ता सो रहा है", "spaces", "13a", 1 / 2),
        ("we saw 東京 at night", "we saw 京都 at night", "spaces", "13a", 4 / 5),
    ],
)
def test_each_script_gets_its_splitter(output, reference, splitter, tokenizer, rouge_1):
    scores = evaluate(output, ["rouge-1", "bleu"], references=reference)
    assert scores["rouge-1"].value == pytest.approx(rouge_1)
    assert f"splitter={splitter}" in scores["rouge-1"].signature
    composed = unicodedata.normalize("NFC", output)
    assert scores["bleu"].value == pytest.approx(
        sacrebleu.corpus_bleu([composed], [[reference]], tokenize=tokenizer).score
    )


@pytest.mark.parametrize(
    ("spec", "oracle"),
    [
        ("bleu", lambda text, other: sacrebleu.sentence_bleu(text, [other]).score),
        ("chrf", lambda text, other: sacrebleu.sentence_chrf(text, [other]).score),
        ("chrf:word_order=2", lambda text, other: sacrebleu.sentence_chrf(text, [other], word_order=2).score),
        *[
            (spec, lambda text, other, name=name: RougeScorer([name]).score(other, text)[name].fmeasure)
            for spec, name in ROUGES.items()
        ],
    ],
)
def test_pairwise_utility_equals_scoring_each_pair(spec, oracle):
    hypotheses = ["", "so", *texts(5, 0, 30)]
    expected = [[oracle(text, other) for other in hypotheses] for text in hypotheses]
    assert pairwise_utility(spec)(hypotheses) == pytest.approx(np.array(expected))


def test_pairwise_cider_weighs_ngrams_by_their_rarity_among_the_hypotheses():
    hypotheses = texts(5, 0, 12)
    rows = [per_example("cider", [text] * 5, hypotheses) for text in hypotheses]
    assert pairwise_utility("cider")(hypotheses) == pytest.approx(np.array(rows))


@pytest.mark.parametrize("name", ["diversity", "mauve", "g-bleu", "g-score"])
def test_a_utility_must_compare_texts(name):
    with pytest.raises(OptionError, match=f"{name} does not score one text against another"):
        pairwise_utility(name)
