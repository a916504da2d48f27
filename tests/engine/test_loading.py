"""Opening models: what is left alone, what is refused, and what a probe catches."""

import copy
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import reference
import torch
import transformers
from tiny_models import END, build_model, build_tokenizer, stock_model

import penwright as pw
from penwright.engine.backends import Engine
from penwright.engine.checkpoint import Traits
from penwright.engine.rowwise import shadow

PROMPT = [40, 41, 42, 43]
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def tokens(model, spec="greedy"):
    return model.generate([PROMPT], spec, max_new_tokens=12)[0].tokens


def plain_tokens(stock):
    return reference.greedy(reference.Plain(stock, PROMPT, [END]), 12)


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return Path(shutil.copytree(tiny_folder("gpt2"), tmp_path / "model"))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("backend", ["compiled", "eager", "copying"])
@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_a_held_model_and_tokenizer_stay_as_they_were(family, backend):
    stock, tokenizer = build_model(family).to(torch.bfloat16).train(), build_tokenizer()
    tokenizer.padding_side = "left"

    def snapshot():
        weights = {name: (weight.dtype, weight.sum().item()) for name, weight in stock.state_dict().items()}
        modules = [(name, module.training, sorted(vars(module))) for name, module in stock.named_modules()]
        settings = copy.deepcopy((vars(stock.config), stock.generation_config.to_dict()))
        return weights, modules, settings, tokenizer.padding_side, tokenizer.pad_token, torch.get_rng_state().tolist()

    before = snapshot()
    found = tokens(pw.load(stock, tokenizer, backend=backend))
    assert snapshot() == before
    assert found == plain_tokens(stock.float().eval())


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("backend", ["compiled", "eager"])
def test_decoding_follows_a_held_model_as_it_is_trained(backend, fused):
    stock = build_model("gpt2")
    model = pw.load(stock, build_tokenizer(), backend=backend)
    before, calibration = tokens(model), model.calibration()[0]
    stock(torch.tensor([PROMPT]), labels=torch.tensor([PROMPT])).loss.backward()
    torch.optim.AdamW(stock.parameters(), lr=0.05, fused=fused).step()
    assert before != tokens(model) == plain_tokens(stock)
    assert (model.calibration()[0] != calibration).any()


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5", "bart"])
@pytest.mark.parametrize(
    ("device", "backend"),
    [("cpu", "eager"), *(pytest.param("cuda", backend, marks=NEEDS_GPU) for backend in ("eager", "graphed"))],
)
def test_one_engine_decodes_between_steps_that_change_the_weights_in_place(family, device, backend):
    stock, tokenizer = build_model(family).to(device), build_tokenizer()
    traits, ids = Traits.of(stock, tokenizer), torch.tensor([PROMPT], device=device)
    engine = Engine(shadow(stock), traits.start_token, device=stock.device, backend=backend)
    model, optimiser = pw.Model(family, engine, tokenizer, traits, pw.load), torch.optim.AdamW(stock.parameters(), 0.01)
    for _ in range(3):
        [result] = model.generate([PROMPT], "greedy", max_new_tokens=8, logprobs=True)
        exact = reference.Plain(copy.deepcopy(stock).cpu(), PROMPT, [END]).logprobs(result.tokens)
        assert result.logprobs == pytest.approx(exact, abs=1e-3)
        assert not any(tensor.is_inference() for tensor in (*stock.parameters(), *stock.buffers()))
        stock(ids, labels=ids).loss.backward()
        optimiser.step()


@pytest.mark.parametrize("backend", ["eager", "copying"])
def test_a_callers_autocast_does_not_change_the_precision(backend):
    with torch.autocast("cpu", torch.bfloat16):
        model = pw.load(stock_model("llama"), build_tokenizer(), backend=backend)
        [result] = model.generate([PROMPT], "greedy", max_new_tokens=8, logprobs=True)
    exact = reference.Plain(stock_model("llama"), PROMPT, [END]).logprobs(result.tokens)
    assert result.logprobs == pytest.approx(exact, abs=1e-3)


def test_a_held_models_buffers_follow_its_weights_into_bfloat16():
    assert (
        tokens(pw.load(stock_model("m2m100"), build_tokenizer(), precision="bfloat16"))[0]
        == plain_tokens(stock_model("m2m100"))[0]
    )


def test_an_encoder_and_a_decoder_can_have_different_windows():
    sizes = {"max_encoder_position_embeddings": 64, "max_decoder_position_embeddings": 16, "attention_window": 4}
    config = transformers.LEDConfig(vocab_size=259, d_model=32, encoder_layers=1, decoder_layers=1, **sizes)
    model = pw.load(transformers.LEDForConditionalGeneration(config), build_tokenizer())
    assert len(model.generate("a" * 60, "greedy", end_tokens=[])[0].tokens) == 15
    with pytest.raises(pw.InputError, match="window of 64"):
        model.generate("a" * 65)


def test_keys_are_made_again_when_longrope_changes_its_frequencies():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
    stock = build_model("phi3", original_max_position_embeddings=8, rope_parameters=rope)
    assert tokens(pw.load(stock, build_tokenizer())) == plain_tokens(stock)


def test_loading_works_inside_inference_mode(tiny_folder):
    with torch.inference_mode():
        assert tokens(pw.load(tiny_folder("llama"), backend="compiled")) == plain_tokens(stock_model("llama"))


def test_threads_can_share_one_model(tiny):
    for model in (tiny("bart", "compiled"), tiny("bart", "eager")):
        prompts = ["a" * length for length in range(1, 9)]

        def generate(prompt, model=model):
            return model.generate(prompt, "beam", max_new_tokens=20)[0].tokens

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(generate, prompts)) == list(map(generate, prompts))


def test_an_operator_that_the_kernels_lack_means_the_eager_back_end():
    stock = build_model("gpt2", activation_function="mish")
    model = pw.load(stock, build_tokenizer())
    model.warm_up()
    assert (model.engine.backend, tokens(model)) == ("eager", plain_tokens(stock))
    with pytest.raises(pw.ModelError, match=r"no aten\.mish.*int8"):
        pw.load(stock, build_tokenizer(), precision="int8")


def test_the_probe_catches_a_model_that_mixes_tokens_outside_attention():
    """A running mean over positions is invisible to the shared cache and to the stock one, and raises no error."""
    stock = build_model("gpt2")
    stock.transformer.h[0].mlp.register_forward_hook(lambda _, __, out: out.cumsum(dim=1))
    model = pw.load(stock, build_tokenizer())
    model.warm_up()
    assert (model.engine.backend, tokens(model)) == ("copying", plain_tokens(stock))


def test_a_checkpoints_sampling_settings_are_ignored(folder):
    edit_json(folder / "generation_config.json", do_sample=True, repetition_penalty=1.3, top_k=2, num_beams=3)
    [result] = pw.load(folder).generate([PROMPT], "greedy", max_new_tokens=12)
    assert (result.tokens, result.settings["strategy"]) == (plain_tokens(stock_model("gpt2")), "greedy")


def test_pickled_weights_are_opened_only_when_asked(folder):
    (folder / "model.safetensors").unlink()
    torch.save(stock_model("gpt2").state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(pw.ModelError, match="allow_pickle"):
        pw.load(folder)
    assert tokens(pw.load(folder, allow_pickle=True)) == plain_tokens(stock_model("gpt2"))


def test_a_models_own_code_is_not_run(folder):
    marker = folder / "ran"
    (folder / "custom.py").write_text(f"open({str(marker)!r}, 'w')")
    code = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    edit_json(folder / "config.json", auto_map=code)
    assert tokens(pw.load(folder)) == plain_tokens(stock_model("gpt2"))
    edit_json(folder / "config.json", model_type="custom")
    with pytest.raises(pw.ModelError, match="trust_remote_code"):
        pw.load(folder)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "would hold a config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "not a valid JSON"),
        (lambda folder: os.truncate(folder / "model.safetensors", 5000), "Cannot open the model"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no tokenizer files"),
        (lambda folder: edit_json(folder / "config.json", n_layer=3), "lacks 12 of its weights"),
        (
            lambda folder: edit_json(folder / "config.json", architectures=["GPT2ForSequenceClassification"]),
            "not generate",
        ),
        (lambda folder: transformers.BertConfig().save_pretrained(folder), "does not generate text"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_broken_model_gets_one_clear_message(folder, damage, message):
    damage(folder)
    with pytest.raises(pw.ModelError, match=message) as refusal:
        pw.load(folder)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [{"precision": "int4"}, {"device": "gpu"}, {"backend": "onnx"}, {"backend": "eager", "precision": "int8"}],
    ids=str,
)
def test_a_bad_loading_option_is_named(tiny_folder, options):
    with pytest.raises(pw.OptionError, match=next(iter(options.values()))):
        pw.load(tiny_folder("gpt2"), **options)


def test_a_tokenizer_that_is_missing_from_a_download_is_fetched(tmp_path):
    script = """
from penwright.engine.checkpoint import Checkpoint
checkpoint = Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct")
checkpoint.config()
print(len(checkpoint.tokenizer()))
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"49152\n"


def test_without_a_network_an_unknown_model_is_one_message(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "penwright", "generate", "Hi", "--model", "nobody/nothing"]
        outcome = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True, check=False)
    assert outcome.returncode == 2
    [message] = outcome.stderr.splitlines()
    assert "nobody/nothing" in message
    assert "network" in message


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("family", ["llama", "mistral", "t5", "bart", "bloom"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.25)])
def test_torch_back_ends_on_each_device_and_precision(tiny_folder, device, family, precision, tolerance):
    backend = "copying" if family == "bloom" else "eager"
    model = pw.load(tiny_folder(family), device=device, precision=precision, backend=backend)
    result, _ = model.generate([PROMPT, [7]], "contrastive:k=3", max_new_tokens=12, logprobs=True)
    exact = reference.Plain(stock_model(family), PROMPT, [END]).logprobs(result.tokens)
    assert (result.settings["precision"], result.settings["device"][: len(device)]) == (precision, device)
    assert torch.tensor(result.logprobs).sub(torch.tensor(exact)).abs().mean() < tolerance


def test_a_model_that_all_but_ignores_its_input_still_loads():
    """Training can collapse a model so, and rounding is then all that sets its states apart."""
    model = build_model("gpt2")
    with torch.no_grad():
        model.transformer.ln_f.weight.mul_(1e-6)
    assert pw.load(model, build_tokenizer(), device="cpu", backend="eager").engine.backend == "eager"
