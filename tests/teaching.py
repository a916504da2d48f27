"""Runs an objective on examples without the loop, and a stock model on one example at a time."""

import numpy as np
import torch
from tiny_models import build_model, build_tokenizer

from penwright.engine.checkpoint import Checkpoint
from penwright.engine.teaching import Pretrained
from penwright.training.objective import Step


def pretrained(family, dropout=0.0, lora=None, **changes):
    class Tiny(Checkpoint):
        commit = None

        def config(self):
            return build_model(family, **changes).config if self.name == family else super().config()

        def generator(self, _, config):
            return build_model(
                family, **{name: rate for name, rate in vars(config).items() if "drop" in name} | changes
            )

        def tokenizer(self):
            return build_tokenizer() if self.name == family else super().tokenizer()

    return Pretrained(Tiny(family), torch.device("cpu"), lora=lora, dropout=dropout)


def run_step(objective, examples, *, stage=None, pass_tokens=10_000, seed=0):
    """The parts of the loss, and the gradients by name."""
    own = sorted(examples, key=lambda example: -example.size)
    step = Step(
        stage or objective.stages[-1].name,
        examples,
        [own],
        0,
        pass_tokens,
        np.random.default_rng(seed),
        lambda one: [one],
    )
    sums = {}
    for total, parts in objective.train().losses(step):
        total.backward()
        for name, part in ({"loss": total} | dict(parts)).items():
            sums[name] = sums.get(name, 0) + part.item()
    return sums, take_gradients(objective)


def take_gradients(module):
    found = {name: torch.zeros_like(one) if one.grad is None else one.grad for name, one in module.named_parameters()}
    module.zero_grad()
    return found


def assert_same_gradients(found, expected):
    scale = max(gradient.abs().max() for gradient in expected.values())
    assert scale > 0
    torch.testing.assert_close(found, expected, atol=2e-4 * scale, rtol=1e-3)


def stock_pass(model, example):
    """The final hidden states, and the logits that predict the labels."""
    tokens = torch.tensor(example.tokens[:-1])[None]
    if len(example.source):
        output = model(torch.tensor(example.source)[None], decoder_input_ids=tokens, output_hidden_states=True)
        return output.decoder_hidden_states[-1][0], output.logits[0]
    output = model(tokens, output_hidden_states=True)
    return output.hidden_states[-1][0], output.logits[0, example.first - 1 :]
