"""Training on a CUDA GPU, against the CPU. Skipped where there is none."""

import pytest
import torch
from diffusion_runs import train_diffusion
from runs import At, CrashError, log_of, record_of, sentences, weights_of

import penwright as pw

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
PAIRS = [{"source": text, "target": text.upper()} for text in sentences(8)]
KERNELS = ("uniform", "gaussian", "embedding")
OBJECTIVES = ["simctg", "unlikelihood:sequence_share=0.5,new_tokens=12,ngram=1"]


def losses(result):
    return [row["loss"] for row in log_of(result.folder)]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("family", ["gpt2", "llama", "t5", "bart", "bloom"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-3), ("auto", 0.05), ("float16", 0.05)])
def test_a_gpu_follows_the_cpu(train, objective, family, precision, tolerance):
    """In low precision a greedy text may take another turn, so only its first stage is compared."""
    options = {"family": family, "data": PAIRS, "steps": 10, "dropout": 0, "ema": 0.5, "valid": PAIRS}
    expected = train(objective, out="cpu", **options)
    found = train(objective, device="cuda", precision=precision, **options)
    compared = slice(None if precision == "float32" else 5)
    assert losses(found)[compared] == pytest.approx(losses(expected)[compared], rel=tolerance)
    assert record_of(found.folder)["settings"]["precision"] != "auto"


@pytest.mark.parametrize("lora", [None, 2])
def test_a_resumed_run_draws_the_same_dropout(train, lora):
    options = {"device": "cuda", "steps": 8, "lora": lora, "valid": sentences(3)}
    with pytest.raises(CrashError):
        train("simctg", save_every=1, watcher=At(5), **options)
    found, expected = train("simctg", **options), train("simctg", out="whole", **options)
    assert losses(found) == pytest.approx(losses(expected), rel=1e-4)
    torch.testing.assert_close(weights_of(found), weights_of(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("objective", ["d3pm", *(f"d3pm:kernel={name}" for name in KERNELS), "analog-bits"])
def test_diffusion_follows_the_cpu(objective, tmp_path):
    options = {"tokenizer": "characters", "steps": 5}
    expected, found = (train_diffusion(objective, tmp_path / on, device=on, **options) for on in ("cpu", "cuda"))
    assert losses(found) == pytest.approx(losses(expected), rel=2e-3)
    models = [pw.load(found, device=on) for on in ("cpu", "cuda")]
    on_cpu, on_gpu = (model.generate(["The ___ sees", ""], length=4, seed=0) for model in models)
    assert [out.text for out in on_gpu] == [out.text for out in on_cpu]
