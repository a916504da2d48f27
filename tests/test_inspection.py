import copy
import dataclasses

import numpy as np
import pytest
import torch
from tiny_models import build_tokenizer, stock_model

import penwright as pw

TEXTS = ["The first text.", "A second one, which is longer."]


def test_self_similarity_is_the_mean_cosine_of_different_tokens():
    model, tokenizer = stock_model("gpt2"), build_tokenizer()
    cosines = []
    for text in TEXTS:
        with torch.no_grad():
            layers = model(torch.tensor([tokenizer(text)["input_ids"]]), output_hidden_states=True).hidden_states[1:]
        states = torch.cat(layers)
        square = torch.cosine_similarity(states[:, :, None], states[:, None], dim=-1)
        cosines.append(square[:, ~torch.eye(states.shape[1], dtype=torch.bool)])
    found = pw.inspect(model, TEXTS, tokenizer=tokenizer, strategies=())
    assert found.self_similarity == pytest.approx(torch.cat(cosines, dim=1).mean(dim=1).tolist(), abs=1e-5)


def test_calibration_sees_through_a_dominant_dimension():
    model = copy.deepcopy(stock_model("gpt2"))
    model.transformer.ln_f.bias.data[0] = 100
    found = pw.inspect(model.train(), TEXTS, tokenizer=build_tokenizer(), strategies=())
    assert found.isotropy < 0.05
    assert found.calibrated_isotropy > 0.6
    assert "will not work" in found.verdict
    assert model.training


@pytest.mark.parametrize(("family", "prompt_tokens"), [("llama", len(TEXTS[0])), ("bart", 1)])
def test_a_heat_map_covers_the_prompt_and_its_continuation(tiny, family, prompt_tokens):
    [drawn] = pw.inspect(tiny(family, "eager"), TEXTS, strategies="greedy").heat_maps
    assert (drawn.prompt, drawn.prompt_tokens) == (TEXTS[0], prompt_tokens)
    for cosines in (drawn.raw, drawn.calibrated):
        assert len(cosines) > prompt_tokens
        assert np.diag(cosines) == pytest.approx(1, abs=1e-5)


def test_a_compiled_model_is_opened_again(tiny_folder):
    compiled = pw.load(tiny_folder("gpt2"), device="cpu", backend="compiled")
    by_model, by_name = (pw.inspect(model, TEXTS, strategies=()) for model in (compiled, tiny_folder("gpt2")))
    assert by_model.self_similarity == pytest.approx(by_name.self_similarity, abs=1e-4)


@pytest.mark.parametrize(
    ("isotropy", "words"), [(0.10, "will not work"), (0.25, "will not work"), (0.5, "may work"), (0.70, "should work")]
)
def test_the_verdict_agrees_with_the_published_models(tiny, isotropy, words):
    found = pw.inspect(tiny("llama", "eager"), TEXTS, strategies=())
    assert words in dataclasses.replace(found, self_similarity=[1 - isotropy]).verdict
