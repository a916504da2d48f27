"""The networks here are all but random, so whatever holds is held by the sampler."""

import re

import pytest
from diffusion_runs import TEXTS

import penwright as pw

RUNS = {
    "d3pm": "auto",
    "d3pm:tokenizer=characters": "denoise:steps=5",
    "d3pm:tokenizer=words,padded=true": "unmask:order=confidence,threshold=0.05",
    "d3pm:kernel=uniform,tokenizer=characters,padded=true": "denoise:steps=3",
    "d3pm:kernel=gaussian,tokenizer=characters": "denoise:steps=3,min_p=0.9",
    "d3pm:kernel=embedding": "denoise:steps=3",
    "analog-bits": "ddim:steps=3,difference=1",
    "analog-bits:output=bits,tokenizer=characters,self_conditioning=false": "ddpm:steps=3",
    "diffusion-lm": "ddpm:steps=3,clamp=0.5",
    "bert": "unmask:steps=4",
    "bytes": "unmask:steps=4",
}
TEMPLATES = ["The ___ sees ___.", "___ the  dog ___", "___ ___", "the cat___ (___)", " The\tcat ___ dog\n"]


@pytest.fixture(params=RUNS)
def write(request, diffusion_folder):
    model = pw.load(diffusion_folder(request.param), device="cpu")
    strategy = RUNS[request.param] + ",widths=2" * (RUNS[request.param] != "auto")
    return lambda *prompts, **options: model.generate(*prompts, strategy=strategy, **{"seed": 0} | options)


@pytest.fixture
def model(diffusion_folder):
    return pw.load(diffusion_folder("d3pm:tokenizer=words"), device="cpu")


def test_a_length_is_hit_exactly(write):
    lengths = [1, 2, 5, 8, 14]
    found = write(length=lengths, samples=4)
    assert [len(out.text.split()) for out in found] == [length for length in lengths for _ in range(4)]
    continued = write(["The cat", "The cat "], length=4, samples=3)
    assert {len((out.prompt + out.text).split()) for out in continued} == {6}


def test_given_text_survives_infilling_exactly(write):
    for length in (None, 7):
        for out in write(infill=TEMPLATES, samples=2, length=length):
            assert re.fullmatch(r"\S(.*\S)?".join(map(re.escape, out.prompt.split("___"))), out.text, re.DOTALL)
            assert length in (None, len(out.text.split()))


def test_case_and_spacing_survive_a_tokenizer_that_drops_them(diffusion_folder):
    [out] = pw.load(diffusion_folder("bert"), device="cpu").generate(" THE\tCat ___ Dóg\n")
    assert re.fullmatch(r" THE\tCat \S.* Dóg\n", out.text)


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(write):
    prompts, options = ["", "The cat", "the ___ sees"], {"samples": 2, "seed": [1, 2, 3], "length": [None, 3, None]}
    together = [out.trace for out in write(prompts, trace=True, **options)]
    assert together == [out.trace for out in write(prompts, trace=True, batch_size=1, **options)]
    assert together[2] == write("The cat", seed=2, length=3, trace=True)[0].trace
    assert together[0] not in (together[1], write(seed=4, trace=True)[0].trace)


def test_drafts_end_in_the_result_and_leave_it_unchanged(write):
    [plain], [traced] = (write("The ___ sees ___.", trace=trace) for trace in (False, True))
    assert plain.trace is None
    assert len({len(draft) for draft in traced.trace}) == 1
    assert traced.trace[0] != traced.trace[-1]
    assert traced.text == plain.text
    assert "".join(traced.trace[-1]) == plain.text or not plain.text.isascii()


def test_watching_and_streaming_give_what_generate_gives(model):
    for prompt in (None, "The ___ sees"):
        [out] = model.generate(prompt, "unmask", seed=3, trace=True)
        assert list(drafts := model.watch(prompt, "unmask", seed=3)) == out.trace
        assert list(pieces := model.stream(prompt, "unmask", seed=3)) == [out.text]
        assert drafts.result.tokens == pieces.result.tokens == out.tokens


def test_an_unseeded_result_reports_a_seed_that_repeats_it(model):
    [out] = model.generate()
    assert model.generate(None, out.settings["strategy"], seed=out.settings["seed"])[0].text == out.text


def test_token_limits_bound_the_canvas(model):
    found = model.generate(min_new_tokens=7, max_new_tokens=10, samples=40, seed=0)
    assert {len(out.tokens) for out in model.generate(samples=40, seed=0)} > {len(out.tokens) for out in found}
    assert all(7 <= len(out.tokens) <= 10 for out in found)


@pytest.mark.parametrize(
    ("spec", "passes"),
    [
        ("unmask", 12),
        ("unmask:steps=4", 4),
        ("unmask:steps=99", 12),
        ("unmask:threshold=0.001", 1),
        ("denoise:steps=99999", 12),
    ],
)
def test_a_pass_is_run_only_to_reveal_something(model, spec, passes):
    rows = []
    model.diffusion.denoiser.head.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
    model.generate(None, spec, min_new_tokens=12, max_new_tokens=12, seed=0)
    assert (len(rows), sum(rows)) == (passes, 12)


def test_spread_never_reveals_neighbours_together(model):
    for out in model.generate(None, "unmask:order=spread,steps=5", min_new_tokens=15, samples=20, seed=0, trace=True):
        for before, after in zip(out.trace, out.trace[1:], strict=False):
            assert "xx" not in "".join(".x"[old != new] for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"length": 500}, "500 words needs at least 500 tokens, but the model writes at most 18"),
        ({"length": 10**30}, "the model writes at most 18"),
        ({"prompts": " ".join(TEXTS[1:3])}, "the model writes at most 18"),
        ({"prompts": ["the cat", "the zebra"]}, "Prompt 2 of 2: 'zebra' is outside the model's vocabulary"),
        ({"infill": "the ___ sees ___", "length": 3}, "4 words, more than length=3"),
        ({"infill": "the cat"}, "no gap to fill"),
        ({"infill": "the ___", "prompts": "a"}, "not both"),
        ({"length": 5, "max_new_tokens": 4}, "more than max_new_tokens=4"),
        ({"prompts": [[1, 2]]}, "as text"),
        ({"prompts": "\ud800"}, "not valid Unicode"),
        ({"strategy": "greedy"}, "greedy does not apply .* Use auto, unmask, denoise, or mbr"),
        ({"strategy": "mbr:top_k=3"}, "does not apply"),
        ({"strategy": "mbr:samples=2", "samples": 3}, "more than the 2 candidates"),
        ({"strategy": "ddim"}, "does not apply"),
        ({"strategy": "auto:dry=1"}, "does not apply"),
        ({"stop": "."}, "stop does not apply"),
        ({"logprobs": True}, "logprobs does not apply"),
        ({"image": "a.png"}, "not trained on images"),
    ],
)
def test_an_impossible_request_is_explained(model, options, complaint):
    with pytest.raises(pw.PenwrightError, match=complaint):
        model.generate_lazily(**options)


def test_each_kind_of_model_refuses_what_is_for_the_other(tiny, diffusion_folder):
    for options in ({"length": 3}, {"strategy": "unmask"}, {"infill": "a ___"}):
        with pytest.raises(pw.OptionError, match="diffusion run"):
            tiny("gpt2").generate("a", **options)
    folder = diffusion_folder("d3pm")
    with pytest.raises(pw.ModelError, match="needs a model that writes from left to right"):
        pw.inspect(folder)
    for call in (
        lambda: pw.evaluate("a b", f"perplexity:model={folder}"),
        lambda: tiny("gpt2").generate("a", f"amateur:model={folder}"),
        lambda: pw.load(folder, precision="int8"),
    ):
        with pytest.raises(pw.PenwrightError, match="is a diffusion run"):
            call()


def test_a_japanese_prompt_may_start_with_any_known_character(model):
    assert model.generate("犬を___。")[0].text.startswith("犬を")


def test_a_gap_inside_a_word_can_be_one_character(diffusion_folder):
    model = pw.load(diffusion_folder("d3pm:tokenizer=characters"), device="cpu")
    assert re.fullmatch(r"The c\St", model.generate("The c___t", max_new_tokens=1)[0].text)


def test_mbr_picks_the_samples_that_agree_best_with_the_others(model):
    strategy = pw.MBR(samples=7, utility=lambda text, other: -abs(len(text) - len(other)))
    found = model.generate(["The", "A"], strategy, samples=2, seed=0)
    for index, prompt in enumerate(["The", "A"]):
        texts = [out.text for out in model.generate(prompt, samples=7, seed=0)]
        risks = {text: sum(abs(len(text) - len(other)) for other in texts) / 6 for text in texts}
        best = [(text, -risks[text]) for text in sorted(texts, key=risks.get)[:2]]
        assert [(out.text, out.score) for out in found if out.id == index] == best
    assert list(model.stream("The", strategy, seed=0)) == [found[0].text]
