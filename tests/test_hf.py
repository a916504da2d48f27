"""`penwright.hf.generate`, apart from its results in transformers 4.55.4, which `parity/test_calls.py` holds."""

import gc
import subprocess
import sys
import threading
import weakref
from unittest import mock

import peft
import pytest
import torch
import transformers
from parity.calls import CONTRASTIVE, GROUPS, PROMPTS, SCORED, TOKENIZER, batch, model_of, new_model
from tiny_models import END, PAD, VOCABULARY, WINDOW, build_model

import penwright as pw
from penwright.engine.backends import Engine


def generate(model, search=CONTRASTIVE, prompts=PROMPTS, **options):
    arguments = batch(model, prompts) | {"max_new_tokens": 8} | search | options
    return model.generate(**arguments, custom_generate=pw.hf.generate)


def copy_of(model):
    """The same weights in a model that penwright has never seen."""
    copy = new_model(model.config.model_type)
    copy.load_state_dict(model.state_dict())
    return copy


def test_it_is_found_without_an_import_of_its_own_and_costs_nothing_until_then():
    code = "import sys, penwright; assert 'torch' not in sys.modules; assert callable(penwright.hf.generate)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("family", ["bloom", "m2m100"])
def test_a_model_without_a_shared_cache_gives_what_load_gives(family):
    model = build_model(family)
    expected = pw.load(model, TOKENIZER).generate(PROMPTS, "contrastive:k=4,alpha=0.6", max_new_tokens=8)
    assert generate(model)[:, -8:].tolist() == [result.tokens for result in expected]


@pytest.mark.parametrize("search", [{}, {"num_beams": 3}, {"do_sample": True}, {"penalty_alpha": 0.0, "top_k": 4}])
def test_the_searches_that_transformers_kept_are_unchanged(search):
    model, stop = model_of("gpt2"), {"stop_strings": list("abcdefghijklmnop"), "tokenizer": TOKENIZER}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        expected = model.generate(**batch(model), max_new_tokens=8, **search, **stop)
        torch.manual_seed(0)
        assert torch.equal(generate(model, search, **stop), expected)


def test_an_alpha_that_sampling_overrules_is_pointed_out():
    with pytest.warns(UserWarning, match="do_sample=False"):
        generate(model_of("gpt2"), do_sample=True)


@pytest.mark.parametrize("search", [CONTRASTIVE, GROUPS], ids=["contrastive", "groups"])
def test_a_pipeline_gives_the_texts_of_a_direct_call(search):
    model, stops = model_of("gpt2"), list("abcdefghijklmnopqrstuvwxyz")
    pipeline = transformers.pipeline("text-generation", model, tokenizer=TOKENIZER, device="cpu")
    options = {"do_sample": False, "max_new_tokens": 8, "stop_sequence": stops, "custom_generate": pw.hf.generate}
    found = pipeline(PROMPTS[0], return_tensors=True, **search, **options)
    expected = generate(model, search, PROMPTS[:1], stop_strings=stops, tokenizer=TOKENIZER)
    assert [row["generated_token_ids"] for row in found] == expected.tolist()


@pytest.mark.parametrize("search", [CONTRASTIVE, {}], ids=["contrastive", "greedy"])
def test_a_streamer_gets_the_text_and_its_end(search):
    model, streamer = model_of("gpt2"), transformers.TextIteratorStreamer(TOKENIZER, timeout=60)
    writer = threading.Thread(target=generate, args=(model, search, PROMPTS[:1]), kwargs={"streamer": streamer})
    writer.start()
    assert "".join(streamer) == TOKENIZER.decode(generate(model, search, PROMPTS[:1])[0])
    writer.join()


def test_beam_indices_lead_to_the_scores_that_make_up_a_result():
    model = model_of("gpt2")
    output = generate(model, GROUPS, length_penalty=0.0, sequence_bias=[[[END], 5.0]], **SCORED)
    steps = model.compute_transition_scores(output.sequences, output.scores, output.beam_indices)
    assert len({int(length) for length in (steps != 0).sum(1)}) > 1
    torch.testing.assert_close(steps.sum(1), output.sequences_scores)


def test_a_banned_token_is_never_a_candidate():
    found = generate(model_of("gpt2"), penalty_alpha=1.0, prefix_allowed_tokens_fn=lambda *_: [50, 60])
    assert set(found[:, -8:].flatten().tolist()) == {50, 60}


def test_the_model_is_left_as_it_was_and_dropout_stays_out():
    model = new_model("gpt2").train()

    def state():
        modules = [(type(module), module.training, sorted(vars(module))) for module in model.modules()]
        weights = [(weight.data_ptr(), weight.requires_grad, weight.tolist()) for weight in model.parameters()]
        return modules, weights, model.config._attn_implementation, model.generation_config.to_dict()

    before = state()
    assert torch.equal(generate(model), generate(model_of("gpt2")))
    assert state() == before


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_weights_are_packed_once_and_go_with_their_model(family, monkeypatch):
    built, build = [], Engine.__init__

    def watched(engine, *arguments, **options):
        built.append(weakref.ref(engine))
        build(engine, *arguments, **options)

    monkeypatch.setattr(Engine, "__init__", watched)
    model = new_model(family)
    generate(model)
    generate(model.train(), GROUPS)
    generate(model.eval(), prompts=["Another"])
    assert len(built) == 1
    del model
    gc.collect()
    gc.collect()
    assert built[0]() is None


def a_step_of_training(model):
    model(**batch(model), labels=batch(model)["input_ids"]).loss.backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


def one_value_through_data(model):
    model.lm_head.weight.data[77, 1] = 500


def a_new_layer(model):
    model.model.layers[0].mlp = new_model("llama").model.layers[1].mlp


@pytest.mark.parametrize("change", [a_step_of_training, one_value_through_data, a_new_layer])
def test_the_next_call_follows_a_change_of_weights(change):
    model = new_model("llama")
    before = generate(model)
    change(model)
    after = generate(model)
    assert not torch.equal(after, before)
    assert torch.equal(after, generate(copy_of(model)))


def test_the_next_call_follows_an_adapter_that_is_switched_off():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = peft.get_peft_model(new_model("llama"), peft.LoraConfig(init_lora_weights=False, lora_alpha=64)).eval()
    adapted = generate(model)
    with model.disable_adapter():
        assert torch.equal(generate(model), generate(model_of("llama")))
    assert not torch.equal(adapted, generate(model_of("llama")))
    assert torch.equal(generate(model), adapted)
    assert torch.equal(generate(model.merge_and_unload()), adapted)


def test_a_forward_hook_acts_on_every_call():
    model, bias = new_model("llama"), torch.zeros(VOCABULARY)
    model.lm_head.register_forward_hook(lambda module, inputs, logits: logits + bias)
    assert torch.equal(generate(model), generate(model_of("llama")))
    bias[50] = 3
    assert torch.equal(generate(model), generate(model_of("llama"), sequence_bias=[[[50], 3.0]]))


def test_half_precision_weights_are_multiplied_in_float32_on_a_cpu():
    model = new_model("gpt2").bfloat16()
    assert torch.equal(generate(model, GROUPS), generate(copy_of(model), GROUPS))
    assert model.dtype == torch.bfloat16


def test_a_limit_beyond_the_window_matters_only_if_the_text_gets_there():
    model, options = model_of("gpt2"), {"prompts": ["a" * (WINDOW - 4)], "max_new_tokens": 50}
    for search in (CONTRASTIVE, GROUPS):
        assert generate(model, search, sequence_bias=[[[END], 99.0]], early_stopping=True, **options)[0, -1] in (
            END,
            PAD,
        )
        with pytest.raises(pw.InputError, match=f"{WINDOW + 1} tokens.*max_new_tokens"):
            generate(model, search, min_new_tokens=50, **options)


def filled_cache():
    return model_of("gpt2")(torch.full((3, 2), 9), use_cache=True).cache


def encoded():
    return model_of("bart").get_encoder()(**batch(model_of("bart")))


REFUSED = {
    "padding_side='left'": ("gpt2", lambda: batch(model_of("gpt2"), side="right")),
    "padding_side='right'": ("bart", lambda: batch(model_of("bart"), side="left")),
    "all be on the left": ("gpt2", lambda: {"input_ids": torch.tensor([[5, PAD, 6]]), "attention_mask": None}),
    "Prompt 2 of 2: It has no token": ("gpt2", lambda: {"prompts": ["Hi", ""]}),
    "Token 999": ("gpt2", lambda: {"input_ids": torch.tensor([[5, 999]]), "attention_mask": None}),
    "Shorten it": ("gpt2", lambda: {"prompts": ["a" * (WINDOW + 1)]}),
    "token_type_ids": ("gpt2", lambda: {"token_type_ids": batch(model_of("gpt2"))["attention_mask"]}),
    "position_ids": ("gpt2", lambda: {"position_ids": batch(model_of("gpt2"))["attention_mask"]}),
    "inputs_embeds": (
        "gpt2",
        lambda: {"input_ids": None, "attention_mask": None, "inputs_embeds": torch.ones(1, 2, 80)},
    ),
    "encoder_outputs": ("bart", lambda: {"encoder_outputs": encoded()}),
    "filled cache": ("gpt2", lambda: {"cache": filled_cache()}),
    "each start token": ("bart", lambda: {"decoder_start_token_id": [5, 6, 7]}),
    "output_attentions": ("gpt2", lambda: {"output_attentions": True, "return_dict_in_generate": True}),
    "Pass tokenizer=": ("gpt2", lambda: {"stop_strings": ["a"]}),
    "synced_gpus": ("gpt2", lambda: {"synced_gpus": True}),
    "No token with a finite score": ("gpt2", lambda: {"suppress_tokens": list(range(VOCABULARY))}),
    "dola": ("gpt2", lambda: {"search": {"dola_layers": "high"}}),
    "assisted": ("gpt2", lambda: {"search": {"assistant_model": model_of("gpt2")}}),
    "streamer": ("gpt2", lambda: {"search": GROUPS, "streamer": mock.Mock()}),
    "do_sample=False": ("gpt2", lambda: {"search": GROUPS, "do_sample": True}),
    "diversity_penalty=0": ("gpt2", lambda: {"search": GROUPS, "diversity_penalty": 0.0}),
    "multiple of num_beam_groups=4": ("gpt2", lambda: {"search": GROUPS, "num_beam_groups": 4}),
    "never": ("gpt2", lambda: {"search": GROUPS, "early_stopping": "never"}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_honoured_is_an_error(message):
    family, options = REFUSED[message]
    with pytest.raises(pw.PenwrightError, match=message):
        generate(model_of(family), **options())


def test_a_failure_of_the_callers_own_processor_reaches_the_caller():
    def broken(input_ids, scores):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        generate(model_of("gpt2"), GROUPS, logits_processor=[broken])
