"""Models on the Hub: what is asked of it, what a cache must hold, and which commit is opened."""

import errno
import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants
from jobs import write_prompts
from mock_hub import NAME, Hub
from tiny_models import stock_model

import penwright as pw
from penwright.batch.fingerprints import model_fingerprint
from penwright.engine.checkpoint import PROJECTION_FILE, Checkpoint, Habits
from penwright.engine.vision import ImageEncoder


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(tmp_path / "cache")}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        yield server
        server.shutdown()


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return Path(shutil.copytree(tiny_folder("gpt2", chat=True), tmp_path / "model"))


@pytest.fixture(params=["offline", "down"])
def cut_off(request, hub, monkeypatch):
    """Calling it takes the Hub away, and gives the words that a refusal should then have."""

    def cut():
        hub.requests.clear()
        hub.refusal = (503, {})
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")
        return "HF_HUB_OFFLINE is set" if request.param == "offline" else "the Hub failed"

    return cut


def load(name=NAME, **options):
    return pw.load(name, device="cpu", backend="eager", **options)


def behaviour(model):
    [result] = model.generate("abc", "greedy", max_new_tokens=8)
    return result.tokens, model.traits, model.tokenizer.chat_template


def forget(pattern):
    [file, *_] = Path(constants.HF_HUB_CACHE).glob(f"*/snapshots/*/{pattern}")
    file.unlink()


def shard(folder):
    (folder / "model.safetensors").unlink()
    stock_model("gpt2").save_pretrained(folder, max_shard_size="300KB")


def test_a_downloaded_model_opens_without_a_request(hub, folder):
    hub.push(folder)
    expected = behaviour(load())
    # A mirror's answers leave none of these notes on files that do not exist.
    shutil.rmtree(next(Path(constants.HF_HUB_CACHE).glob("*/.no_exist")))
    hub.requests.clear()
    assert behaviour(load()) == expected == behaviour(load(folder))
    Checkpoint(NAME).folder("modules.json", "*config.json")
    assert hub.requests == []


def test_a_model_that_transformers_downloaded_opens_without_the_hub(hub, folder, cut_off):
    hub.push(folder)
    transformers.AutoModelForCausalLM.from_pretrained(NAME)
    transformers.AutoTokenizer.from_pretrained(NAME)
    reason = cut_off()
    assert behaviour(load()) == behaviour(load(folder))
    assert hub.requests == []
    shutil.rmtree(next(Path(constants.HF_HUB_CACHE).glob("*/.no_exist")))
    assert behaviour(load()) == behaviour(load(folder))
    assert len(hub.requests) == ("failed" in reason)


@pytest.mark.parametrize(
    ("lost", "named"),
    [
        ("config.json", "it"),
        ("generation_config.json", "its generation_config.json"),
        ("chat_template.jinja", "its chat_template.jinja"),
        ("tokenizer.json", "its tokenizer.json"),
        ("model-00002-*", "some of its weights"),
    ],
)
def test_what_a_download_lacks_is_named_at_once_or_fetched(hub, folder, cut_off, monkeypatch, lost, named):
    shard(folder)
    transformers.GenerationConfig(eos_token_id=[1, 77]).save_pretrained(folder)
    hub.push(folder)
    load()
    forget(lost)
    with pytest.raises(pw.ModelError, match=f"lacks {named}, and {cut_off()}"):
        load()
    assert len(hub.requests) <= 1
    hub.refusal = None
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert behaviour(load()) == behaviour(load(folder))


def test_a_head_that_is_not_downloaded_is_not_done_without(hub, folder, cut_off):
    Habits(projection=True).store(config := transformers.AutoConfig.from_pretrained(folder))
    config.save_pretrained(folder)
    shutil.copy(folder / "model.safetensors", folder / PROJECTION_FILE)
    hub.push(folder)
    assert Checkpoint(NAME).projection(config)
    forget(PROJECTION_FILE)
    with pytest.raises(pw.ModelError, match=f"lacks its {PROJECTION_FILE}, and {cut_off()}"):
        Checkpoint(NAME).projection(config)


@pytest.mark.parametrize(
    ("name", "refusal", "message"),
    [
        (NAME, (403, {"X-Error-Code": "GatedRepo"}), "it is gated"),
        (NAME, (401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "refused your token"),
        (NAME, (429, {}), "429 Too Many Requests"),
        ("some/secret", None, "If it is private"),
        (f"{NAME}@v9", None, "no revision 'v9'"),
    ],
)
def test_a_refusal_of_the_hub_is_explained_after_one_request(hub, folder, name, refusal, message):
    hub.push(folder)
    hub.refusal = refusal
    for use in (load, model_fingerprint):
        with pytest.raises(pw.ModelError, match=message):
            use(name)
    assert len(hub.requests) == 2


def test_pickled_weights_are_fetched_only_when_asked_and_never_sent_for_conversion(hub, folder, cut_off, monkeypatch):
    converted = []
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *name, **_: converted.append(name))
    expected = behaviour(load(folder))
    (folder / "model.safetensors").unlink()
    torch.save(stock_model("gpt2").state_dict(), folder / "pytorch_model.bin")
    hub.push(folder)
    with pytest.raises(pw.ModelError, match="allow_pickle"):
        load()
    assert not [path for path in hub.requests if path.endswith(".bin")]
    load(allow_pickle=True)
    cut_off()
    assert (behaviour(load(allow_pickle=True)), converted) == (expected, [])
    with pytest.raises(pw.ModelError, match="allow_pickle"):
        load()


def test_a_downloaded_models_own_fault_is_not_blamed_on_the_network(hub, folder, cut_off):
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    hub.push(folder)
    huggingface_hub.hf_hub_download(NAME, "config.json")
    cut_off()
    with pytest.raises(pw.ModelError, match="trust_remote_code"):
        load()


def test_a_cache_that_cannot_be_written_is_named(hub, folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    hub.push(folder)
    load()
    forget("model.safetensors")
    monkeypatch.setattr("huggingface_hub.file_download.WeakFileLock", refuse)
    with pytest.raises(pw.ModelError, match=r"cannot be written \(Permission denied\). Set HF_HUB_CACHE"):
        load()


def test_a_model_stays_at_its_downloaded_commit_until_that_is_updated(hub, folder, tiny_folder):
    old = hub.push(folder)
    fingerprint = model_fingerprint(NAME)
    hub.push(tiny_folder("llama"))
    assert (behaviour(load()), model_fingerprint(NAME)) == (behaviour(load(folder)), fingerprint)
    del hub.commits[old]
    forget("model.safetensors")
    with pytest.raises(pw.ModelError, match=f"no longer has its commit.*`hf download {NAME} config.json`"):
        load()
    huggingface_hub.hf_hub_download(NAME, "config.json")
    assert behaviour(load()) == behaviour(load(tiny_folder("llama")))
    assert model_fingerprint(NAME) != fingerprint


@pytest.fixture
def branched(hub, folder, tiny_folder):
    """The commit of the branch v2, which holds `folder`. main has other weights and another tokenizer."""
    hub.push(tiny_folder("llama"))
    return hub.push(folder, "v2")


def test_a_revision_reaches_all_of_a_model_and_its_results(branched, folder):
    for model in (load(revision="v2"), load(f"{NAME}@v2")):
        assert behaviour(model) == behaviour(load(folder))
        assert model.generate("a", "greedy", max_new_tokens=1)[0].settings["model"] == f"{NAME}@v2"
    assert model_fingerprint(f"{NAME}@v2") == model_fingerprint(NAME, branched) != model_fingerprint(NAME)


def test_a_revision_reaches_a_judge_an_amateur_and_a_job(branched, folder, tiny_folder, tmp_path):
    def uses(name):
        [score] = pw.evaluate(["some text"], [f"perplexity:model={name}"]).values()
        source, out = write_prompts(tmp_path / "in.jsonl", 1), tmp_path / "out.jsonl"
        pw.generate_file(source, out, name, f"amateur:model={name}", max_new_tokens=6, overwrite=True)
        return score.value, json.loads(out.read_text())["tokens"]

    assert uses(f"{NAME}@{branched}") == uses(folder) != uses(tiny_folder("llama"))


def test_an_adapter_names_the_commit_that_it_was_trained_on(branched, train):
    run = Path(train(model=NAME, revision="v2", lora=2))
    stated = json.loads((run / "adapter/adapter_config.json").read_text())
    assert (stated["base_model_name_or_path"], stated["revision"]) == (NAME, branched)
    assert json.loads((run / "config.json").read_text())["model_type"] == "gpt2"
    with pytest.raises(pw.ModelError, match="only an adapter"):
        load(run / "adapter")


def test_a_run_finds_its_image_encoder_after_the_hub_has_moved_on(hub, tmp_path):
    def push():
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(tmp_path / "encoder")
        (tmp_path / "encoder/preprocessor_config.json").write_text("{}")
        hub.push(tmp_path / "encoder")

    push()
    stated = ImageEncoder(NAME, 32, torch.device("cpu")).stated
    push()
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert ImageEncoder(**stated, device=torch.device("cpu")).stated == stated


def test_a_revision_that_cannot_apply_is_refused(hub, folder):
    for name, revision in ((folder, "v2"), (f"{folder}@v2", None), (f"{NAME}@v1", "v2")):
        with pytest.raises(pw.OptionError, match="'v2'"):
            load(name, revision=revision)
    assert load(folder.rename(folder.with_name("run@home"))).name.endswith("run@home")


def test_a_read_only_copy_from_another_program_opens_without_a_request(hub, folder, monkeypatch):
    hub.push(folder)
    transformers.AutoModelForCausalLM.from_pretrained(NAME)
    transformers.AutoTokenizer.from_pretrained(NAME)
    shutil.rmtree(next(Path(constants.HF_HUB_CACHE).glob("*/.no_exist")))
    hub.requests.clear()
    monkeypatch.setattr("os.access", lambda path, mode: not str(path).startswith(constants.HF_HUB_CACHE))
    assert (behaviour(load()), hub.requests) == (behaviour(load(folder)), [])
