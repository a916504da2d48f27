"""What a CUDA GPU gives, against the CPU and the plain reference."""

import copy
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
import torch
import transformers
from tiny_models import COPYING, END, FAMILIES, VOCABULARY, build_model, build_tokenizer, stock_model

import penwright as pw
from penwright.engine import shared
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.encoder_judge import EncoderJudge
from penwright.engine.language_judge import LanguageJudge, Passage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

PROMPTS = [list(range(40, 60)), [77], [90, 5, 90, 5, 200, 31, 8]]
TEXTS = ["The first text.", "A second one, which is longer."]
SPECS = [
    "auto",
    "greedy:no_repeat_ngram=2",
    "beam:width=3",
    "diverse:width=4,groups=2",
    "sample:top_p=0.9",
    "contrastive:k=3",
    "calibrated:k=5,min_p=0.2",
    "mbr:samples=3",
]


@pytest.fixture(autouse=True)
def _graphs_where_they_fit(monkeypatch):
    monkeypatch.setattr("penwright.engine.backends.BY_NAME_ONLY", ())


def load(stock, device="cuda", **options):
    return pw.load(stock, build_tokenizer(), device=device, **options)


def on_cpu(family):
    return load(stock_model(family), "cpu", backend="copying" if family in COPYING else "eager")


def tokens(model, spec="greedy", prompts=PROMPTS, **options):
    return [result.tokens for result in model.generate(prompts, spec, **{"max_new_tokens": 12, "seed": 1} | options)]


def plain_tokens(stock):
    stock = copy.deepcopy(stock).to("cpu", torch.float32).eval()
    return [reference.greedy(reference.Plain(stock, prompt, [END]), 12) for prompt in PROMPTS]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_strategy_writes_what_it_does_on_the_cpu(family):
    def written(model):
        return {spec: tokens(model, spec) for spec in SPECS} | {
            "amateur": tokens(model, pw.Amateur(model=model, temperature=2))
        }

    model, expected = load(stock_model(family)), written(on_cpu(family))
    assert model.engine.backend == ("copying" if family in COPYING else "graphed")
    assert written(model) == expected
    if family not in COPYING:
        assert written(load(stock_model(family), backend="eager")) == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_stays_near_float32(family):
    model = load(stock_model(family), precision="bfloat16")
    assert model.engine.backend == ("copying" if family in COPYING else "graphed")
    for prompt, result in zip(PROMPTS, model.generate(PROMPTS, "beam", max_new_tokens=12, logprobs=True), strict=True):
        exact = reference.Plain(stock_model(family), prompt, [END]).logprobs(result.tokens)
        assert np.abs(np.subtract(result.logprobs, exact)).mean() < 0.25


@pytest.mark.parametrize("family", ["gpt2", "mistral", "t5", "bart"])
def test_long_texts_outgrow_their_graphs_while_prompts_join_and_leave(family, monkeypatch):
    monkeypatch.setattr(shared, "PASS_TOKENS", 16)
    prompts = [list(range(10, 90)), [9, 8], list(range(100, 163)), [3], [4, 5, 6]]
    write = functools.partial(tokens, spec="sample", prompts=prompts, max_new_tokens=70, samples=3, batch_size=3)
    model = load(stock_model(family))
    assert write(model) == write(on_cpu(family)) == write(model)


@pytest.mark.parametrize("fused", [False, True])
def test_decoding_follows_a_model_that_is_trained_on_the_gpu(fused):
    stock = build_model("gpt2").cuda().train()
    model, ids = load(stock, "auto"), torch.tensor(PROMPTS[:1], device="cuda")
    before = tokens(model)
    stock(ids, labels=ids).loss.backward()
    torch.optim.AdamW(stock.parameters(), lr=0.05, fused=fused).step()
    assert before != tokens(model) == plain_tokens(stock)
    assert stock.training


@pytest.mark.parametrize(("home", "device"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_a_held_model_stays_where_and_as_it_is(home, device):
    stock = build_model("llama").to(home, torch.bfloat16)
    random = torch.cuda.get_rng_state()
    assert tokens(load(stock, device, backend="eager" if device == "cpu" else "auto")) == plain_tokens(stock)
    assert (stock.device.type, stock.dtype) == (home, torch.bfloat16)
    assert torch.equal(torch.cuda.get_rng_state(), random)


def test_a_held_model_may_leave_the_gpu_between_runs():
    stock = build_model("gpt2").cuda()
    model = load(stock)
    assert tokens(model) == plain_tokens(stock.cpu()) == tokens(model)


@pytest.mark.parametrize("backend", ["graphed", "eager", "copying"])
def test_a_callers_autocast_does_not_change_the_precision(backend):
    def logprobs(model):
        return model.generate(PROMPTS[:1], "greedy", max_new_tokens=12, logprobs=True)[0].logprobs

    with torch.autocast("cuda", torch.bfloat16):
        found = logprobs(load(stock_model("llama"), backend=backend))
    assert found == pytest.approx(logprobs(on_cpu("llama")), abs=1e-3)


@pytest.mark.parametrize("family", ["gpt2", "bart", "t5"])
def test_a_callers_tf32_passes_the_probe_and_leaves_no_trace(family, monkeypatch):
    def logprobs(model):
        return model.generate(PROMPTS, "beam", max_new_tokens=12, logprobs=True)[0].logprobs

    with monkeypatch.context() as patch:
        patch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
        model = load(stock_model(family))
        logprobs(model)
    assert model.engine.backend == "graphed"
    assert logprobs(model) == pytest.approx(logprobs(on_cpu(family)), abs=2e-4)


@pytest.mark.parametrize("backend", ["graphed", "eager", "copying"])
def test_attention_stays_off_cudnn_which_plans_each_shape_anew(backend):
    stock = build_model("llama")
    stock.set_attn_implementation("sdpa")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        tokens(load(stock, precision="bfloat16", backend=backend))
    assert [event.key for event in profile.key_averages() if "cudnn" in event.key] == []
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_model_that_waits_for_the_gpu_decodes_eagerly_and_spoils_nothing():
    stock = build_model("llama", rope_parameters={"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0})
    model = load(stock)
    assert (model.engine.backend, tokens(model)) == ("eager", plain_tokens(stock))
    assert torch.rand(2, device="cuda").isfinite().all()


def test_a_mixture_of_experts_decodes():
    settings = FAMILIES["llama"][1] | {"intermediate_size": 64, "vocab_size": VOCABULARY, "eos_token_id": END}
    torch.manual_seed(0)
    stock = transformers.MixtralForCausalLM(transformers.MixtralConfig(initializer_range=0.2, **settings))
    assert tokens(load(stock)) == plain_tokens(stock)
    assert torch.rand(2, device="cuda").isfinite().all()


def test_threads_can_share_one_model_while_another_records():
    def write(model, length):
        return tokens(model, f"beam:width={length}", ["a" * length], max_new_tokens=20)

    lengths, models = range(1, 9), [load(stock_model("bart")) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(write, models * 4, lengths))
    assert found == [write(on_cpu("bart"), length) for length in lengths]


@pytest.mark.parametrize("options", [{"backend": "compiled"}, {"precision": "int8"}], ids=str)
def test_what_only_a_cpu_runs_is_put_there(tiny_folder, options):
    assert pw.load(tiny_folder("gpt2"), **options).engine.device.type == "cpu"
    assert load(build_model("gpt2").cuda(), "auto", **options).engine.device.type == "cpu"


@pytest.mark.parametrize("family", ["gpt2", "granite", "bloom"])
def test_a_language_judge_reads_as_on_the_cpu(tiny_folder, family):
    model, judge = on_cpu(family), LanguageJudge.open(Checkpoint(tiny_folder(family)))
    exact = LanguageJudge(model.name, model.engine, model.tokenizer, model.traits)
    texts = [tuple(range(start, 150)) for start in (3, 20, 100, 148)]
    passages = [Passage(text, 1) for text in texts]
    assert judge.engine.device.type == "cuda"
    for found, expected in zip(judge.predict(passages).values(), exact.predict(passages).values(), strict=True):
        np.testing.assert_allclose(found.logprobs, expected.logprobs, atol=1e-3)
        assert found.guesses.tolist() == expected.guesses.tolist()
    np.testing.assert_allclose(*([*one.features(texts).values()] for one in (judge, exact)), atol=1e-3)


@pytest.mark.parametrize("kind", ["bert", "roberta", "mpnet"])
def test_an_encoder_judge_reads_as_on_the_cpu(tmp_path, kind):
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=VOCABULARY, initializer_range=0.3, **sizes)
    stock = transformers.AutoModel.from_config(config).eval()
    stock.save_pretrained(tmp_path)
    build_tokenizer().save_pretrained(tmp_path)
    for text, states in EncoderJudge(Checkpoint(str(tmp_path))).states(map(tuple, PROMPTS)):
        np.testing.assert_allclose(states, stock(torch.tensor([text]))[0][0].detach(), atol=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_inspect_finds_what_it_does_on_the_cpu(tiny_folder, family):
    found, expected = (pw.inspect(model, TEXTS) for model in (pw.load(tiny_folder(family)), on_cpu(family)))
    assert found.self_similarity == pytest.approx(expected.self_similarity, abs=1e-4)
    assert [drawn.text for drawn in found.heat_maps] == [drawn.text for drawn in expected.heat_maps]
