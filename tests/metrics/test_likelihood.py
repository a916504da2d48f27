import math
import random

import pytest
import torch
from tiny_models import START, WINDOW, build_tokenizer, stock_model

import penwright as pw
from penwright.engine.language_judge import LanguageJudge

TEXTS = ["Hello there.", "", "a", "the cat sat on the mat, the cat sat", "  \n", "고양이"]
PROMPTS = ["Say:", "Nothing", "", "Once,", "Blank", "The "]
LONG = "".join(random.Random(0).choices("abcde ", k=2 * WINDOW + 17))


def ids(text):
    return build_tokenizer()(text).input_ids


@torch.no_grad()
def naive(family, context, tokens):
    """The log-probability of each token and the likeliest token in its place, from one plain forward pass."""
    logits = stock_model(family)(torch.tensor([context + tokens])).logits[0, len(context) - 1 : -1].double()
    return logits.log_softmax(-1)[range(len(tokens)), tokens].tolist(), logits.argmax(-1).tolist()


def written(prompt, text, **settings):
    return pw.Generation(prompt=prompt, text=text, tokens=[], stop_reason="length", settings=settings)


def pooled(texts):
    return math.exp(-sum(map(sum, texts)) / sum(map(len, texts)))


def score(model, spec, outputs, **inputs):
    [result] = pw.evaluate(outputs, pw.parse_metric(spec, model=model), **inputs).values()
    return result


@pytest.mark.parametrize(
    ("family", "backend"), [("gpt2", "compiled"), ("mistral", "eager"), ("granite", "auto"), ("bloom", "copying")]
)
def test_perplexities_equal_a_naive_loop(tiny, family, backend):
    model, pairs = tiny(family, backend), [pair for pair in zip(PROMPTS, TEXTS, strict=True) if pair[1].strip()]
    alone = [naive(family, [START], ids(text))[0] for _, text in pairs]
    prompted = [naive(family, [START, *ids(prompt)], ids(text))[0] for prompt, text in pairs]
    assert score(model, "perplexity", TEXTS, sources=PROMPTS).value == pytest.approx(pooled(alone), 1e-4)
    assert score(model, "gen-ppl:join=exact", TEXTS, sources=PROMPTS).value == pytest.approx(pooled(prompted), 1e-4)
    mean = sum(sum(text) / len(text) for text in prompted) / len(prompted)
    assert score(model, "coherence-logprob:join=exact", TEXTS, sources=PROMPTS).value == pytest.approx(mean, 1e-4)


@pytest.mark.parametrize(("window", "stride"), [(WINDOW, WINDOW // 2), (9, 8), (30, 7)])
def test_a_long_text_has_each_token_scored_once_in_the_first_window_that_reaches_it(tiny, window, stride):
    tokens, logprobs = [START, *ids(LONG)], []
    for begin in range(0, len(tokens), stride):
        if unscored := tokens[1 + len(logprobs) : begin + window]:
            logprobs += naive("gpt2", tokens[begin : 1 + len(logprobs)], unscored)[0]
    result = score(tiny("gpt2"), f"perplexity:window={window},stride={stride}", [LONG])
    assert result.value == pytest.approx(pooled([logprobs]), 1e-4)
    assert f"tokens={len(LONG)}" in result.signature


def test_a_prompt_longer_than_the_window_is_not_scored(tiny):
    assert "|tokens=3|" in score(tiny("gpt2"), "gen-ppl", [" it"], sources=[LONG]).signature


def test_accuracy_rep_and_wrep_follow_their_definitions(tiny):
    model = tiny("gpt2")
    text = "".join(random.Random(1).choices([chr(code) for code in range(33, 127)], k=120))
    for _ in range(20):  # Right guesses, which random text would lack.
        guess = model.tokenizer.decode(naive("gpt2", [START], [*ids(text), 0])[1][-1:])
        text += guess if guess.isascii() and len(guess) == 1 else "x"
    tokens = ids(text)
    steps = list(enumerate(naive("gpt2", [START], tokens)[1]))
    expected = {
        "accuracy": sum(guess == tokens[at] for at, guess in steps),
        "rep": sum(guess in tokens[:at] for at, guess in steps),
        "wrep": sum(guess in tokens[:at] and guess != tokens[at] for at, guess in steps),
        "rep:lookback=30": sum(guess in tokens[max(0, at - 30) : at] for at, guess in steps),
    }
    assert len({0, *expected.values()}) == 5
    assert {spec: round(score(model, spec, [text]).value * len(tokens) / 100) for spec in expected} == expected


@pytest.mark.parametrize("backend", ["compiled", "eager"])
def test_a_text_scores_the_same_alone_and_among_others(tiny, backend):
    metric, texts = pw.parse_metric("perplexity", model=tiny("gpt2", backend)), [*TEXTS, LONG * 4, LONG[:99]]
    [together] = pw.measure([texts], metric)
    for text, (loss, tokens) in zip(texts, together[metric.spec].statistics, strict=True):
        if text.strip():
            assert pw.evaluate([text], metric)[metric.spec].value == pytest.approx(math.exp(loss / tokens), 1e-5)


def test_texts_too_short_to_score_have_no_value(tiny):
    assert "tokens=1" in score(tiny("gpt2"), "perplexity", ["a", ""]).signature
    with pytest.raises(pw.UndefinedScoreError, match="no text is long enough"):
        score(tiny("gpt2"), "perplexity:bos=false", ["a", ""])


def test_metrics_of_one_call_share_passes_and_a_judge_is_loaded_once(tiny_folder, monkeypatch):
    judges, predict = [], LanguageJudge.predict
    monkeypatch.setattr(LanguageJudge, "predict", lambda judge, texts: judges.append(judge) or predict(judge, texts))
    names = ["perplexity", "accuracy", "rep", "wrep", "gen-ppl", "coherence-logprob"]
    pw.evaluate(TEXTS, [f"{name}:model={tiny_folder('gpt2')}" for name in names], sources=PROMPTS)
    assert len(judges) == 2
    assert judges[0] is judges[1]


def test_chat_prompts_go_through_the_judges_template_if_it_has_one(tiny, tiny_folder):
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}]
    for model, context in [
        (tiny("gpt2"), "<start>Be kind.\n\nHi\n\n"),
        (tiny_folder("gpt2", chat=True), "<start>system: Be kind.<end><start>user: Hi<end><start>assistant: "),
    ]:
        expected = pooled([naive("gpt2", ids(context), ids("Hello"))[0]])
        assert score(model, "gen-ppl", ["Hello"], sources=[chat]).value == pytest.approx(expected, 1e-4)


def test_a_paired_test_tells_systems_apart(tiny):
    metric = pw.parse_metric("gen-ppl", model=tiny("gpt2"))
    first, second = ([f"{letter * 30}{number}" for number in range(12)] for letter in "aZ")
    difference = pw.paired_test(first, second, metric)[metric.spec]
    assert difference.p_value < 0.05
    assert difference.low * difference.high > 0


@pytest.mark.parametrize(
    ("family", "spec", "sources", "message"),
    [
        ("gpt2", "gen-ppl", [[5, 6]], "Token ids mean nothing to another model"),
        ("gpt2", "coherence-logprob", None, "needs a source or prompt"),
        ("gpt2", "perplexity:window=9999", None, f"more than the {WINDOW}"),
        ("gpt2", "perplexity:window=8,stride=8", None, "would skip tokens"),
        ("gpt2", "coherence", ["Hi"], "needs the name of a text encoder"),
        ("t5", "perplexity", None, "must be a causal language model"),
    ],
)
def test_what_cannot_be_scored_is_explained(tiny, family, spec, sources, message):
    with pytest.raises(pw.PenwrightError, match=message):
        score(tiny(family), spec, ["Hello"], sources=sources)


@pytest.mark.parametrize("text", ["고양이가 잔다.", "猫在睡觉。", "猫が寝ている。", "Кошка спит."])
def test_the_english_default_refuses_other_scripts(text):
    with pytest.raises(pw.UndefinedScoreError, match="knows only English"):
        pw.evaluate([text], "gen-ppl")


def test_gpt2_gives_the_perplexities_that_transformers_4_does():
    for text, expected in {"lorem ipsum": 32.2541, "Happy Birthday!": 1499.70, "Bienvenue": 408.276}.items():
        assert score(None, "perplexity:bos=false", [text]).value == pytest.approx(expected, 1e-4)


def test_a_token_across_the_join_belongs_to_the_output():
    split, whole = (
        score(None, "gen-ppl", [written(prompt, text)]) for prompt, text in [("A light", "ning"), ("A", " lightning")]
    )
    assert split == whole


@pytest.mark.parametrize("spec", ["gen-ppl", "coherence-logprob"])
def test_a_trimmed_output_is_not_glued_to_its_prompt(tiny, spec):
    trimmed, whole = (score(tiny("gpt2"), spec, [text], sources=["The cat"]) for text in ("sat", " sat"))
    assert trimmed.value == whole.value
    assert "spaces_added=1" in trimmed.signature


def test_a_reply_to_plain_text_is_read_as_a_reply(tiny):
    reply = score(tiny("gpt2"), "gen-ppl", written("Hi", "Hello", answers=True))
    assert reply.value == pytest.approx(pooled([naive("gpt2", ids("<start>Hi\n\n"), ids("Hello"))[0]]), 1e-4)
