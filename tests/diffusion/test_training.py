import collections
import json
import math
import shutil

import numpy as np
import pytest
import torch
import transformers
from dense_diffusion import untrained
from diffusion_runs import TEXTS, save_masked_lm, train_diffusion
from runs import At, CrashError, log_of, weights_of

import penwright as pw
from penwright.diffusion.diffusion_lm import Embedded
from penwright.diffusion.gaussian import ddim_step, posterior
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.teaching import Grid, MaskedLM

TRUTH = {"a b c": 0.5, "c a b": 0.3, "b b": 0.2}
TOY = [text for text, chance in TRUTH.items() for _ in range(round(100 * chance))]
LEARNERS = {
    "d3pm": "unmask",
    "d3pm:timesteps=100,padded=true": "denoise:steps=100",
    "d3pm:kernel=uniform": "denoise:steps=40",
    "d3pm:kernel=gaussian": "denoise:steps=40",
    "d3pm:kernel=embedding,neighbours=1": "denoise:steps=40",
    "analog-bits": "ddpm:steps=30,variance=small",
    "diffusion-lm:dimensions=4": "ddpm:steps=50,variance=small",
    "analog-bits:output=bits,self_conditioning=false,stagger=false": "ddim:steps=30",
}


@pytest.mark.parametrize("spec", LEARNERS)
def test_each_process_learns_a_known_distribution(spec, tmp_path):
    train_diffusion(
        spec, tmp_path, data=TOY, tokenizer="words", steps=150, batch_size=64, learning_rate=5e-3, hold_out=0
    )
    model = pw.load(tmp_path, device="cpu")
    counts = collections.Counter(out.text for out in model.generate(None, LEARNERS[spec], samples=300, seed=0))
    assert {text: counts[text] / 300 for text in TRUTH} == pytest.approx(TRUTH, abs=0.1)
    assert sum(map(counts.get, TRUTH)) > 270
    filled = model.generate(infill=["c ___", "___ b c"], length=3, samples=10, seed=0)
    assert sum(out.text == ("c a b" if out.id == 0 else "a b c") for out in filled) >= 15
    if spec.startswith("d3pm"):
        [score] = pw.evaluate(TOY, pw.parse_metric("bound", model=model, per="token", draws=40)).values()
        entropy = -sum(chance * math.log2(chance) for chance in TRUTH.values()) / 2.8
        assert entropy - 3 * score.standard_error < score.value < entropy + 0.25


def test_a_gaps_width_is_chosen_to_fit(tmp_path):
    data = ["one x end", "two y y y end"] * 20
    train_diffusion("d3pm", tmp_path, data=data, tokenizer="words", steps=80, batch_size=32, learning_rate=5e-3)
    filled = pw.load(tmp_path, device="cpu").generate(["one ___ end", "two ___ end"], samples=5, seed=0)
    assert [out.text for out in filled] == [data[0]] * 5 + [data[1]] * 5


def test_a_gap_is_not_padded_with_what_is_merely_predictable(tmp_path):
    data = [f"one {word}{tail} end" for word in "pqrs" for tail in ("", "", "", " a b c d e")] * 4
    train_diffusion("d3pm", tmp_path, data=data, tokenizer="words", steps=80, batch_size=32, learning_rate=5e-3)
    filled = pw.load(tmp_path, device="cpu").generate("one ___ end", "unmask:widths=16", samples=10, seed=0)
    assert sum(len(out.text.split()) == 3 for out in filled) >= 8


def test_a_length_is_exact_when_words_were_left_out_of_the_vocabulary(tmp_path):
    data = [" ".join(f"w{(row + place) % 30 if row % 6 else place}" for place in range(10)) for row in range(60)]
    with pytest.warns(UserWarning, match="does not know"):
        train_diffusion("d3pm", tmp_path, data=data, tokenizer="words", vocabulary=27)
    assert {len(out.text.split()) for out in pw.load(tmp_path).generate(length=8, samples=16, seed=0)} == {8}


@pytest.mark.parametrize("objective", ["d3pm", "d3pm:kernel=uniform", "analog-bits"])
def test_a_barely_trained_model_writes_texts_as_long_as_the_datas(objective, tmp_path):
    train_diffusion(objective, tmp_path, data=["a b c"] * 30 + ["a b " * 30], tokenizer="words")
    found = pw.load(tmp_path, device="cpu").generate(samples=20, seed=0)
    assert {len(out.text.split()) for out in found} <= {3, 60}


@pytest.mark.parametrize("objective", ["d3pm:kernel=embedding", "analog-bits"])
def test_resuming_is_exact_from_rows_that_can_be_read_once(objective, tmp_path):
    options = {"steps": 6, "save_every": 2, "dropout": 0.1}
    train_diffusion(objective, tmp_path / "whole", **options)
    with pytest.raises(CrashError):
        train_diffusion(objective, tmp_path / "parts", data=iter(TEXTS), watcher=At(5), **options)
    train_diffusion(objective, tmp_path / "parts", data=iter(TEXTS), watcher=(watcher := At()), **options)
    assert "resuming from step 4" in watcher.said
    assert log_of(tmp_path / "parts") == log_of(tmp_path / "whole")
    torch.testing.assert_close(weights_of(tmp_path / "parts"), weights_of(tmp_path / "whole"), atol=0, rtol=0)


def test_other_words_with_the_same_ids_are_other_data(tmp_path):
    train_diffusion("d3pm", tmp_path, data=["a b"], tokenizer="words")
    with pytest.raises(pw.TrainingError, match="the data has other contents"):
        train_diffusion("d3pm", tmp_path, data=["x y"], tokenizer="words")


@pytest.mark.parametrize(
    "objective", ["diffusion-lm", "d3pm:timesteps=10", "d3pm:kernel=uniform,hybrid=0.1", "analog-bits"]
)
def test_passes_and_chunks_of_the_head_change_nothing(objective, tmp_path, monkeypatch):
    train_diffusion(objective, tmp_path / "whole", batch_size=6, steps=3)
    monkeypatch.setattr("penwright.engine.teaching.head.MOST_LOGITS", {"cpu": 500})
    train_diffusion(objective, tmp_path / "parts", batch_size=6, steps=3, pass_tokens=20)
    for whole, parts in zip(log_of(tmp_path / "whole"), log_of(tmp_path / "parts"), strict=True):
        assert parts | {"stage": 0} == pytest.approx(whole | {"stage": 0}, rel=1e-3)


@pytest.mark.parametrize(
    "objective", ["d3pm", "d3pm:kernel=uniform", "d3pm:kernel=gaussian", "analog-bits", "diffusion-lm"]
)
def test_every_weight_learns_in_bfloat16(objective, tmp_path):
    train_diffusion(objective, tmp_path / "still", precision="bfloat16", learning_rate=1e-30, batch_size=6)
    train_diffusion(objective, tmp_path / "moved", precision="bfloat16", batch_size=6)
    still, moved = weights_of(tmp_path / "still"), weights_of(tmp_path / "moved")
    assert [
        name for name in still if name.startswith(("denoiser", "process.r")) and still[name].equal(moved[name])
    ] == []


def test_the_hybrid_loss_weighs_the_cross_entropy_against_one_step(tmp_path):
    """With two steps, l_t is the cross-entropy over t, so a weight of 1 at least doubles it and at most triples it."""
    train_diffusion("d3pm:timesteps=2,hybrid=1", tmp_path, batch_size=6)
    assert all(2 * row["bound"] < row["loss"] < 3 * row["bound"] for row in log_of(tmp_path))


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
def test_a_masked_lm_gives_its_own_logits_for_texts_of_mixed_length(family, tmp_path):
    network = MaskedLM(Checkpoint(str(save_masked_lm(tmp_path, family))), torch.device("cpu")).eval()
    texts = [[7, 4, 9], [4], [8, 8, 4, 6, 5]]
    found = network.head(network(torch.tensor(np.concatenate(texts)), Grid([3, 1, 5], torch.device("cpu"))))
    expected = [network.model(torch.tensor([[2, *text, 3]])).logits[0, 1:-1] for text in texts]
    torch.testing.assert_close(found, torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_a_run_from_a_masked_lm_keeps_one_that_transformers_opens(tmp_path):
    start = save_masked_lm(tmp_path / "bert")
    result = train_diffusion(
        "d3pm", tmp_path / "run", model=start, data=TEXTS[:4], valid=TEXTS[:4], steps=20, learning_rate=0.01
    )
    assert result.valid["bound"] < result.untrained["bound"]
    ours = pw.load(tmp_path / "run", device="cpu").diffusion.masked_lm.model.state_dict()
    torch.testing.assert_close(
        transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "run/masked-lm").state_dict(), ours
    )


def test_a_masked_lm_trains_in_bfloat16(tmp_path):
    options = {"model": save_masked_lm(tmp_path / "bert"), "data": TEXTS[:4], "dropout": 0}
    exact, mixed = (
        log_of(train_diffusion("d3pm", tmp_path / name, precision=name, **options).folder)[0]["loss"]
        for name in ("float32", "bfloat16")
    )
    assert mixed == pytest.approx(exact, rel=0.02)


def test_training_goes_on_from_an_earlier_run(diffusion_folder, tmp_path):
    earlier = diffusion_folder("d3pm:kernel=embedding")
    train_diffusion("d3pm:kernel=embedding", tmp_path / "run", model=earlier, data=TEXTS[:1], learning_rate=1e-30)
    torch.testing.assert_close(weights_of(tmp_path / "run"), weights_of(earlier))
    assert pw.load(tmp_path / "run").diffusion.lengths.longest == pw.load(earlier).diffusion.lengths.longest
    with pytest.raises(pw.OptionError, match=r"learnt another process \(kernel=embedding"):
        train_diffusion("d3pm", tmp_path / "other", model=earlier)


@pytest.mark.parametrize(
    ("objective", "options", "complaint"),
    [
        ("d3pm", {"data": [{"source": "a", "target": "b"}]}, "row 1: .* plain texts"),
        ("d3pm", {"data": ["", " "]}, "no text to learn from"),
        ("d3pm", {"data": ["a\ud800"]}, "not valid Unicode"),
        ("d3pm", {"lora": 4}, "lora does not apply"),
        ("d3pm:hybrid=0.1", {}, "needs timesteps"),
        ("d3pm:order=frequency", {}, "only to kernel=gaussian"),
        ("d3pm:tokenizer=characters,vocabulary=9", {}, "only to subwords and words"),
        ("d3pm:image_size=32", {}, "only to pictures"),
        ("d3pm", {"width": 100}, "multiple of 64"),
        ("analog-bits", {"model": "bert"}, "Only d3pm with the absorbing kernel"),
        ("d3pm:width=64", {"model": "bert"}, "width does not apply"),
        ("d3pm", {"model": "bert", "max_length": 100}, "window of 62"),
        ("d3pm", {"model": "gpt2"}, "not a masked language model"),
    ],
)
def test_what_cannot_be_trained_is_explained(objective, options, complaint, tmp_path, tiny_folder):
    if name := options.get("model"):
        options = options | {"model": save_masked_lm(tmp_path / "bert") if name == "bert" else tiny_folder(name)}
    with pytest.raises(pw.PenwrightError, match=complaint):
        train_diffusion(objective, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_newer_or_damaged_run_is_explained(diffusion_folder, tmp_path):
    folder = shutil.copytree(diffusion_folder("d3pm"), tmp_path / "run")
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(pw.ModelError, match="Cannot open"):
        pw.load(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"penwright": {"format": 2}}))
    with pytest.raises(pw.ModelError, match="format 2"):
        pw.load(folder)


def test_the_gaussian_steps_keep_the_marginals_and_equal_the_papers():
    gamma_t, gamma_s, alpha = 0.2, 0.5, 0.4
    clean, noise = torch.tensor([0.5, -0.5]), torch.tensor([0.3, 1.7])
    state = gamma_t**0.5 * clean + (1 - gamma_t) ** 0.5 * noise
    expected = gamma_s**0.5 * clean + (1 - gamma_s) ** 0.5 * noise
    torch.testing.assert_close(ddim_step(state, clean, gamma_t, gamma_s), expected)
    mean, variance = posterior(state, clean, gamma_t, gamma_s)
    torch.testing.assert_close(mean, (state - (1 - alpha) * noise / (1 - gamma_t) ** 0.5) / alpha**0.5)
    of_noise = float(((mean - gamma_s**0.5 * clean) / noise)[0])
    assert of_noise**2 + variance == pytest.approx(1 - gamma_s, abs=1e-5)


def test_a_time_difference_moves_the_state_and_not_the_networks_clock(diffusion_folder):
    model, seen = pw.load(diffusion_folder("analog-bits"), device="cpu"), []
    model.diffusion.denoiser.register_forward_hook(lambda _, given, __: seen.append((given[0], float(given[2][0]))))
    model.generate(None, "ddim:steps=5,difference=8", seed=0)
    assert [time for _, time in seen] == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])
    assert not seen[0][0].chunk(2, 1)[1].any()
    state, estimate = seen[1][0].chunk(2, 1)
    torch.testing.assert_close(state, estimate * model.diffusion.process.scale, atol=0.01, rtol=0)


def test_the_sqrt_schedule_has_the_papers_values():
    gamma = Embedded(5, 2, 2000, 0, False, False, "vectors").gamma(np.array([0, 1, 1000, 2000]) / 2000)
    assert gamma.tolist() == pytest.approx([1, 1 - 0.01464, 0.2958, 2.0e-7], rel=0.02)
    assert 1 - gamma[1] == pytest.approx(0.01464, abs=1e-5)


@pytest.mark.parametrize("step", [1, 7])
def test_diffusion_lm_has_the_papers_loss_and_it_reaches_the_embeddings(step):
    options = {"dimensions": 4, "timesteps": 10, "anchor": 0, "self_conditioning": False, "stagger": False}
    diffusion, tokens = untrained("diffusion-lm", options | {"output": "vectors"}), np.array([2, 0])
    process, denoiser = diffusion.process, diffusion.denoiser
    batch = diffusion.batch([tokens], [np.random.default_rng(0)])
    lesson = process.teach(denoiser, tokens, batch, np.array([step / 10 - 0.01]))
    found = sum(lesson.terms(denoiser.head(lesson.features), slice(None))).mean()

    first, second = torch.from_numpy(np.random.default_rng(0).standard_normal((2, 2, 4), np.float32))
    least, gamma, last = process.gamma(np.array([1, step, 10]) / 10).tolist()
    clean = process.codes[tokens] + (1 - least) ** 0.5 * first
    guess = denoiser.head(denoiser(gamma**0.5 * clean + (1 - gamma) ** 0.5 * second, batch, np.array([step / 10])))
    rounding = torch.nn.functional.cross_entropy(clean @ process.codes.T + process.rounding.bias, torch.tensor(tokens))
    expected = (guess - (clean if step > 1 else process.codes[tokens])).square().mean() + rounding
    expected += last * clean.square().mean()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, process.codes) for loss in (found, expected)))


def test_clamping_feeds_back_embeddings_from_its_share_of_the_steps_on(diffusion_folder):
    model, seen = pw.load(diffusion_folder("diffusion-lm"), device="cpu"), []
    model.diffusion.denoiser.register_forward_hook(lambda _, given, __: seen.append(given[0].chunk(2, 1)[1]))
    model.generate(None, "ddpm:steps=4,clamp=0.5", seed=0)
    codes = model.diffusion.process.codes
    assert [bool((rows[:, None] == codes).all(2).any(1).all()) for rows in seen] == [False, False, False, True]
