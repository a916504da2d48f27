"""Faults that other toolkits have had, tried on real models."""

import pytest

import penwright as pw

GPT2, DISTILGPT2, T5 = "openai-community/gpt2", "distilbert/distilgpt2", "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONG = (
    "The committee, which had met every spring since the end of the war, was asked to decide whether the harbour "
    "should be deepened, and if so who ought to pay for the work and the years of lost trade"
)


def user(text):
    return [{"role": "user", "content": text}]


@pytest.mark.parametrize(
    ("name", "prompt", "spec"),
    [
        (GPT2, "Yesterday", "greedy"),
        (GPT2, "The old lighthouse", "contrastive:k=4"),
        (GPT2, "The old lighthouse", "auto"),
        (SMOL, "The old lighthouse", "contrastive:k=4"),
        *[(SMOL, user("Name a fruit."), f"beam:width=4,length_penalty={penalty}") for penalty in (0, 1, 3)],
        (T5, "translate English to German: Hello.", "contrastive:k=4"),
    ],
    ids=str,
)
def test_a_longer_neighbour_changes_nothing_not_even_the_rounding(real, name, prompt, spec):
    options = {"max_new_tokens": 25, "logprobs": True}
    [alone], (_, beside) = (
        real(name).generate([prompt], spec, **options),
        real(name).generate([LONG, prompt], spec, **options),
    )
    assert (alone.tokens, alone.logprobs, alone.score) == (beside.tokens, beside.logprobs, beside.score)
    if spec.startswith("beam"):
        penalty = pw.parse_strategy(spec).length_penalty
        assert alone.score == pytest.approx(sum(alone.logprobs) / len(alone.tokens) ** penalty, rel=1e-4)


def test_diverse_beams_do_not_depend_on_the_pad_id_or_side(real):
    import transformers

    stock, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(SMOL),
        transformers.AutoTokenizer.from_pretrained(SMOL),
    )
    stock.config.pad_token_id = stock.generation_config.pad_token_id = tokenizer.convert_tokens_to_ids(".")
    tokenizer.pad_token, tokenizer.padding_side = ".", "left"
    usual, other = (
        [result.tokens for result in model.generate([user("Say yes."), LONG], "diverse", samples=6, max_new_tokens=25)]
        for model in (real(SMOL), pw.load(stock, tokenizer))
    )
    assert usual == other


def test_a_chat_model_answers_and_ends_its_turn(real):
    [reply] = real(SMOL).generate("What is the capital of France?", chat=None)
    assert ("Paris" in reply.text, reply.stop_reason, reply.settings["chat"]) == (True, "end", True)


@pytest.mark.parametrize("spec", ["greedy", "beam", "diverse", "sample", "contrastive", "calibrated", "auto"])
def test_blocking_works_under_every_strategy(real, spec):
    model, prompt = real(DISTILGPT2), "I like cats. I like cats. I like"
    [result] = model.generate(prompt, f"{spec}:no_repeat_ngram=3", max_new_tokens=60, min_new_tokens=60, seed=0)
    text = model.tokenizer.encode(prompt) + result.tokens
    trigrams = list(zip(text, text[1:], text[2:], strict=False))
    assert all(trigram not in trigrams[:index] for index, trigram in enumerate(trigrams) if index >= len(trigrams) - 60)


@pytest.mark.parametrize("name", [DISTILGPT2, GPT2])
def test_the_default_does_not_loop_on_words_or_on_blank_lines(real, name):
    prompts = ["The old lighthouse", "The treaty was signed in 1840.[1]\n\n", LONG]
    for spec, loops in (("greedy", True), ("auto", False)):
        results = real(name).generate(prompts, spec, max_new_tokens=80)
        ngrams = [list(zip(*(result.tokens[start:] for start in range(4)), strict=False)) for result in results]
        assert any(len(set(found)) < 0.9 * len(found) for found in ngrams) == loops


def test_the_default_spells_a_long_name_the_same_way_twice(real):
    prompt = "It was made by the Thanhouser Company. Years later, the Thanhous"
    ids = real(GPT2).tokenizer.encode(prompt + "er")[:-1]
    spared, blocked = (
        real(GPT2).generate([ids], spec, max_new_tokens=1)[0].tokens for spec in ("auto", "auto:no_repeat_ngram=4")
    )
    assert blocked != spared == real(GPT2).tokenizer.encode(prompt + "er")[-1:]


def test_a_switch_says_whether_the_prompt_counts_for_blocking(real):
    prompt = "New York City is big. New York City is old. New York"
    counted, ignored = (
        real(GPT2).generate(prompt, f"greedy:no_repeat_ngram=3,ngram_prompt={switch}", max_new_tokens=1)[0].text
        for switch in (True, False)
    )
    assert counted != ignored == " City"


def test_nucleus_sampling_has_no_hidden_top_k(real):
    results = real(GPT2).generate("The", "sample:top_p=0.95", samples=500, max_new_tokens=1, seed=0)
    assert len({result.tokens[0] for result in results}) > 200


def test_a_stop_string_inside_a_token_stops_only_its_own_row(real):
    days, options = "Monday, Tuesday, Wednesday,", {"stop": "day, Fri", "max_new_tokens": 12}
    stopped, other = real(GPT2).generate([days, "Sunday, Friday and"], "greedy", **options)
    assert (stopped.text, stopped.stop_reason, other.stop_reason, len(other.tokens)) == (" Thurs", "stop", "length", 12)
    assert "".join(real(GPT2).stream(days, "greedy", **options)) == " Thurs"


def test_spaces_survive_streaming(real):
    prompt = "The capital of France is"
    stream = real(GPT2).stream(prompt, "greedy", max_new_tokens=8)
    tokenizer = real(GPT2).tokenizer
    assert prompt + "".join(stream) == tokenizer.decode(tokenizer.encode(prompt) + stream.result.tokens)
    pieces = list(real(T5).stream("translate English to German: The house is small.", "greedy"))
    assert pieces == ["Das", " Haus", " ist", " klein", "."]


def test_the_context_window_is_refused_with_its_numbers(real):
    with pytest.raises(pw.InputError, match=r"1,000 tokens.*1,024 has room for 24 new ones, not 100"):
        real(GPT2).generate([[13] * 1000], "contrastive", max_new_tokens=100)
    assert len(real(GPT2).generate([[13] * 1023], "contrastive")[0].tokens) == 1
    for length in (1024, 1025):
        with pytest.raises(pw.InputError, match=f"{length:,} tokens"):
            real(GPT2).generate([[13] * length])
