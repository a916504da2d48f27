import functools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import penwright as pw
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.encoder_judge import EncoderJudge
from penwright.metrics import pairwise_utility

WINDOW = 100
WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *"abcdefghij"]
OUTPUTS = ["This is a cat", "The lighthouse keeper climbed the stairs at dusk.", "", "  It rained, so we stayed in.\n"]
REFERENCES = [
    "A cat sat on a mat",
    ["At dusk the keeper went up the lighthouse.", "Nobody climbed the stairs."],
    "Something was expected here.",
    "We stayed indoors because of the rain.",
]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """`encoder("bert")` is the folder of a random encoder whose words are the letters a to j."""

    @functools.cache
    def save(kind):
        core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
        core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        core.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
        names = {f"{word[1:-1].lower()}_token": word for word in WORDS[:4]}
        sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
        tokens = {"vocab_size": len(WORDS), "pad_token_id": 1, "max_position_embeddings": WINDOW}
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **sizes, **tokens)
        folder = tmp_path_factory.mktemp(kind)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names).save_pretrained(folder)
        return folder

    return save


@torch.no_grad()
def plain_states(folder, tokens):
    return transformers.AutoModel.from_pretrained(folder)(torch.tensor([tokens]))[0][0]


def with_modules(folder, target, pooling, last="Normalize"):
    shutil.copytree(folder, target)
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": "1"} for kind in ("Transformer", "Pooling", last)
    ]
    (target / "modules.json").write_text(json.dumps(modules))
    (target / "sentence_bert_config.json").write_text('{"max_seq_length": 5}')
    (target / "1").mkdir()
    (target / "1/config.json").write_text(json.dumps(pooling))
    return target


def score(spec, outputs, **inputs):
    return pw.evaluate(outputs, spec, **inputs)[spec]


@pytest.mark.parametrize(
    ("kind", "backend"), [("bert", "compiled"), ("roberta", "compiled"), ("mpnet", "plain"), ("modernbert", "plain")]
)
def test_an_encoder_equals_its_plain_forward_pass_up_to_the_end_of_its_window(encoder, kind, backend):
    judge = EncoderJudge(Checkpoint(str(encoder(kind))))
    judge.warm_up()
    assert judge.backend == ("plain" if torch.cuda.is_available() else backend)
    texts = [judge.cut(text) for text in judge.tokenize(["a b c", "j", "c b a", "a d e f " * 50])]
    assert (len(texts[-1]), texts[-1][-1]) == (WINDOW - 2 * (kind in ("roberta", "mpnet")), WORDS.index("[SEP]"))
    for text, states in judge.states(texts):
        np.testing.assert_allclose(states, plain_states(encoder(kind), text), atol=1e-4)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_coherence_honours_the_checkpoints_pooling_and_length(encoder, tmp_path, pooling, pool):
    folder = with_modules(encoder("bert"), tmp_path / "model", pooling)
    chat = [{"role": "system", "content": "j j j"}, {"role": "user", "content": "a b"}]
    result = score(f"coherence:model={folder}", ["c d e f g", "", "a", "c d e"], sources=["a b", "a", "", chat])
    prompt, output = (pool(plain_states(folder, tokens)) for tokens in ([0, 4, 5, 2], [0, 6, 7, 8, 2]))
    assert result.value == pytest.approx(torch.cosine_similarity(prompt, output, 0).item(), abs=1e-5)
    assert "window=5|texts=4|empty=1|truncated=1" in result.signature


def test_a_checkpoint_that_does_more_than_pool_is_refused(encoder, tmp_path):
    folder = with_modules(encoder("bert"), tmp_path / "model", {"pooling_mode": "cls"}, last="Dense")
    with pytest.raises(pw.ModelError, match="has a Dense module"):
        score(f"coherence:model={folder}", ["a"], sources=["b"])


def test_bertscore_is_the_same_alone_among_other_systems_and_in_pieces(encoder, monkeypatch):
    spec, random = f"bertscore:model={encoder('bert')},layer=1", np.random.default_rng(0)
    first, second, references = ([" ".join(random.choice(WORDS[4:], n)) for n in (3, 120, 1, 9, 3)] for _ in range(3))
    monkeypatch.setattr("penwright.metrics.bertscore._HELD_TOKENS", 20)
    systems = pw.measure([first, second], spec, references=references)
    for outputs, estimates in zip([first, second], systems, strict=True):
        alone = [score(spec, [text], references=[one]).value for text, one in zip(outputs, references, strict=True)]
        assert estimates[spec].statistics[:, 0] == pytest.approx(alone, abs=1e-5)
        assert "truncated=1" in estimates[spec].score.signature


def test_bertscore_serves_as_a_utility(encoder):
    matrix = pairwise_utility(f"bertscore:model={encoder('bert')},layer=2")(["a b", "a c d", ""])
    assert matrix.diagonal() == pytest.approx([1, 1, 0], abs=1e-5)
    assert 0 < matrix[0, 1] == pytest.approx(matrix[1, 0])


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ("", "a", "knows no best layer"),
        ("layer=3", "a", "has no layer 3"),
        ("layer=1,rescale=true", "a", "can rescale only English"),
        ("layer=1,idf=true", "a", "two or more different references"),
        ("layer=1", "고양이가 잔다", "unknown to it"),
    ],
)
def test_what_bertscore_cannot_score_is_explained(encoder, options, text, message):
    with pytest.raises(pw.PenwrightError, match=message):
        score(f"bertscore:model={encoder('bert')},{options}", [text], references=[text])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", (0.679721, 0.682523, 0.678369)),
        ("idf=true", (0.669533, 0.677403, 0.671237)),
        ("rescale=true", (-0.728177, -0.712962, -0.733513)),
    ],
)
def test_bertscore_equals_bert_score_under_transformers_4(options, expected):
    specs = [f"bertscore:part={part},{options}" for part in ("precision", "recall", "f1")]
    scores = pw.evaluate(OUTPUTS, specs, references=REFERENCES)
    assert [one.value for one in scores.values()] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("outputs", "references", "expected"),
    [
        (
            ["고양이가 소파에서 자고 있다.", "오늘은 비가 온다."],
            ["고양이는 소파 위에서 잔다.", "내일은 날씨가 맑다."],
            0.826657,
        ),
        (["猫在沙发上睡觉。", "今天下雨。"], ["小猫睡在沙发上。", "明天天气晴朗。"], 0.854338),
        (["猫がソファで寝ている。", "今日は雨です。"], ["猫はソファの上で眠る。", "明日は晴れです。"], 0.889700),
    ],
)
def test_korean_chinese_and_japanese_get_multilingual_judges(outputs, references, expected):
    assert score("bertscore", outputs, references=references).value == pytest.approx(expected, abs=1e-5)
    related, unrelated = (score("coherence", outputs[:1], sources=[prompt]) for prompt in references)
    assert related.value > unrelated.value + 0.5
    assert "multilingual" in related.signature


def test_coherence_of_the_default_judge_equals_mean_pooling_under_transformers_4():
    prompt, output = "The lighthouse keeper climbed the stairs.", "He lit the lamp and watched the sea."
    assert score("coherence", [output], sources=[prompt]).value == pytest.approx(0.3903, abs=1e-4)
    assert "all-MiniLM-L6-v2" in score("coherence", [f"{output} 猫"], sources=[prompt]).signature
