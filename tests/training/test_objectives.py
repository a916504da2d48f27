"""Each objective against the stock model, run on one unpadded text at a time."""

import numpy as np
import pytest
import torch
from naive_losses import naive_contrastive, naive_mle, naive_sequence, naive_unlikelihood
from teaching import assert_same_gradients, pretrained, run_step, stock_pass, take_gradients
from tiny_models import COPYING, END, FAMILIES, VOCABULARY

import penwright as pw
from penwright.engine.teaching import grids, head, layers
from penwright.training.corpus import Example


def examples_for(loaded):
    random, start = np.random.default_rng(0), loaded.traits.start_token
    found = []
    for length, other in ((24, 3), (2, 17), (9, 30), (23, 1), (5, 4)):
        tokens = random.integers(3, 12, length)
        if start is None:
            found.append(Example(tokens, min(other, length - 1)))
        else:
            found.append(Example(np.array([start, *tokens]), 1, random.integers(3, VOCABULARY, other)))
    return found


def expected_loss(method, model, examples):
    states, logits = zip(*(stock_pass(model, example) for example in examples), strict=True)
    rows = [(row, example.labels.tolist()) for row, example in zip(logits, examples, strict=True)]
    if isinstance(method, pw.SimCTG):
        return naive_mle(rows) + naive_contrastive(states, method.margin)
    if isinstance(method, pw.Unlikelihood):
        return naive_mle(rows) + method.alpha * naive_unlikelihood(rows)
    return naive_mle(rows)


def check(method, loaded, **options):
    objective, examples = method.build(loaded), examples_for(loaded)
    parts, gradients = run_step(objective, examples, **options)
    (expected := expected_loss(method, loaded.model.eval(), examples)).backward()
    assert parts["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert sum(parts.values()) == pytest.approx(2 * parts["loss"])
    assert_same_gradients(gradients, take_gradients(objective))
    return objective


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gets_the_stock_loss_and_gradient(family):
    changes = {"router_jitter_noise": 0.0} if family == "switch" else {}
    objective = check(pw.SimCTG(margin=0.9), pretrained(family, **changes))
    assert objective.teacher.is_packed == (family not in COPYING)


@pytest.mark.parametrize("family", ["gpt2", "t5", "bloom"])
@pytest.mark.parametrize("method", [pw.MLE(), pw.SimCTG(), pw.Unlikelihood(alpha=30, sequence_share=0)], ids=str)
def test_passes_grids_and_chunks_of_the_head_change_nothing(family, method, monkeypatch):
    monkeypatch.setitem(head.MOST_LOGITS, "cpu", 7 * VOCABULARY)
    monkeypatch.setitem(grids._SPARE_CELLS, "cpu", 50)
    check(method, pretrained(family), pass_tokens=60)


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_lora_gets_the_stock_gradient_and_leaves_the_rest_frozen(family):
    loaded = pretrained(family, lora=2)
    trained = {name: weight for name, weight in loaded.model.named_parameters() if weight.requires_grad}
    assert {"lora_" in name for name in trained} == {True}
    for weight in trained.values():
        torch.nn.init.normal_(weight, std=0.1)
    assert check(pw.MLE(), loaded).teacher.is_packed


@pytest.mark.parametrize("method", [pw.MLE(), pw.SimCTG(), pw.Unlikelihood(sequence_share=0)], ids=str)
def test_the_logits_of_a_batch_never_exist_at_once(method, monkeypatch):
    monkeypatch.setitem(head.MOST_LOGITS, "cpu", 7 * VOCABULARY)
    loaded = pretrained("gpt2")
    objective, sizes = method.build(loaded), []

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if isinstance(result, torch.Tensor) and result.shape[-1:] == (VOCABULARY,):
                sizes.append(result.numel() // VOCABULARY)
            return result

    def keep(saved):
        sizes.append(0 if saved.shape[-1:] != (VOCABULARY,) else len(saved))
        return saved

    with Spy(), torch.autograd.graph.saved_tensors_hooks(keep, lambda saved: saved):
        run_step(objective, examples_for(loaded))
    assert 0 < max(sizes) <= 7


@pytest.mark.parametrize("family", ["gpt2", "t5", "gpt-neo"])
def test_the_sequence_level_punishes_repeats_in_the_live_models_greedy_text(family):
    loaded = pretrained(family)
    objective = pw.Unlikelihood(prefix_tokens=4, new_tokens=40, ngram=1).build(loaded)
    examples = [example._replace(first=1) for example in examples_for(loaded)]
    for _ in range(2):
        parts, gradients = run_step(objective, examples, seed=2)
        written = []
        for tokens, _, source, *_ in examples:
            text = tokens[: 1 if len(source) else min(4, (len(tokens) + 1) // 2)].tolist()
            first = len(text)
            while len(text) < first + 40 and (len(text) == first or text[-1] != END):
                logits = stock_pass(loaded.model, Example(np.array([*text, 0]), 1, source))[1][-1].detach()
                logits[END] -= 0 if len(source) else torch.inf
                text.append(logits.argmax().item())
            written.append(Example(np.array(text), first, source))
        expected = naive_sequence([(stock_pass(loaded.model, one)[1], one.labels.tolist()) for one in written], 1)
        expected.backward()
        assert parts["sequence"] == pytest.approx(expected.item(), rel=1e-4)
        assert_same_gradients(gradients, take_gradients(objective))
        with torch.no_grad():
            for weight in loaded.model.parameters():
                weight.mul_(1.1)


@pytest.mark.parametrize("family", ["gpt2", "t5", "bloom"])
def test_dropout_is_on_in_training_and_off_in_validation(family):
    loaded = pretrained(family, dropout=0.2)
    objective, examples = pw.MLE().build(loaded), examples_for(loaded)
    assert run_step(objective, examples)[0] != run_step(objective, examples)[0]
    expected = torch.cat([stock_pass(loaded.model.eval(), example)[0] for example in examples])
    torch.testing.assert_close(objective.eval().read(examples).states, expected, atol=1e-3, rtol=1e-3)


def test_quick_dropout_drops_its_share_independently_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = layers.drop(torch.ones(100_000, 4), 0.1)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)
    assert dropped.mean(0).tolist() == pytest.approx([1] * 4, abs=0.005)
    torch.testing.assert_close(dropped.t().corrcoef(), torch.eye(4), atol=0.015, rtol=0)


@pytest.mark.parametrize(
    ("matters", "options", "shrinks"), [(0, {}, True), (1, {}, False), (0, {"shrink": False}, False)]
)
def test_simctg_shrinks_a_huge_dimension_only_if_predictions_do_not_need_it(matters, options, shrinks):
    loaded = pretrained("llama")
    model = loaded.model
    with torch.no_grad():
        model.model.norm.weight[7] = 500
        model.lm_head.weight[:, 7] *= matters / 500
        objective = pw.SimCTG(**options).build(loaded).eval()
        # The model's own likeliest tokens are a text on which any change to its predictions shows.
        examples = [Example(np.array([token, 0])) for token in range(3, 100)]
        model.lm_head.weight.mul_(5)
        for example in examples:
            example.tokens[1] = stock_pass(model, example)[1].argmax()
        before = model.model.norm.weight.clone()
    objective.begin(examples)
    sizes = objective.read(examples).states.square().mean(0).sqrt()
    assert (sizes.max() / sizes.median() <= 3.001) == shrinks
    assert torch.equal(model.model.norm.weight[8:], before[8:])
    assert shrinks or model.model.norm.weight[7] == 500


@pytest.mark.parametrize(
    ("family", "name"),
    [("gpt2", "transformer.ln_f"), ("t5", "decoder.final_layer_norm"), ("bart", "2.final_layer_norm")],
)
def test_the_final_norm_is_the_one_that_runs_last(family, name):
    loaded = pretrained(family)
    [norm] = [module for path, module in loaded.model.named_modules() if path.endswith(name)]
    assert list(map(id, loaded.final_norm())) == list(map(id, norm.parameters()))


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_step_in_bfloat16_writes_from_the_weights_as_they_are_now(family):
    loaded = pretrained(family)
    objective, texts = pw.MLE().build(loaded), []
    for _ in range(2):
        with torch.autocast("cpu"):
            [found] = objective.write([[5, 6, 7]], pw.Greedy(), max_new_tokens=20)
        fresh = pw.load(loaded.model, loaded.tokenizer, precision="bfloat16")
        assert found.tokens == fresh.generate([[5, 6, 7]], "greedy", max_new_tokens=20)[0].tokens
        texts.append(found.tokens)
        for weight in loaded.model.parameters():
            weight.data.copy_(weight.roll(1, 0))
    assert texts[0] != texts[1]
