"""Absorbing sampling against one token a pass, and a training step at 30,000 tokens against a masked-LM step."""

import functools
from collections.abc import Callable

import harness
import numpy as np
import torch
from tokenizers import Tokenizer, models
from torch.nn import functional

import penwright as pw
from penwright.diffusion.lengths import Lengths
from penwright.diffusion.system import Blueprint, Diffusion
from penwright.diffusion.vocabulary import Vocabulary
from penwright.objectives.denoising.objective import Denoising
from penwright.training.allocator import reusing_memory
from penwright.training.corpus import Example
from penwright.training.defaults import resolve_precision
from penwright.training.objective import Step

VOCABULARY, TEXTS, LENGTH = 30_000, 16, 128
PROCESSES = {
    "absorbing": ("absorbing", {}),
    "uniform": ("substituting", {"kernel": "uniform", "timesteps": 1000}),
}


def race(contestants: dict[str, Callable[[], object]], turns: int) -> dict[str, float]:
    for work in contestants.values():
        work()
    return harness.medians(
        {name: functools.partial(harness.seconds, work) for name, work in contestants.items()}, turns
    )


def sampling(run: str, samples: int, turns: int) -> list[str]:
    """Both sides filter alike, so that they differ only in how many tokens a pass reveals."""
    model = pw.load(run, device="cpu")
    usual = pw.parse_any_strategy(model.generate()[0].settings["strategy"])
    seeds = range(max(1, 48 // samples))

    def write(strategy: object) -> list[object]:
        return [model.generate(None, strategy, samples=samples, seed=seed) for seed in seeds]

    found = race({"auto": lambda: write(usual), "single": lambda: write(pw.Unmask(min_p=usual.min_p))}, turns)
    rates = (f"{len(seeds) * samples / found[name]:.1f}" for name in ("single", "auto"))
    return [samples, *rates, f"{found['single'] / found['auto']:.2f}x"]


def training(precision: str, turns: int) -> list[str]:
    """Forward, backward and AdamW. The masked-LM step hides 15%, and runs the head everywhere as transformers does."""
    vocabulary = Vocabulary(Tokenizer(models.WordLevel({str(token): token for token in range(VOCABULARY)}, "0")))
    random, lengths = np.random.default_rng(0), Lengths([1] * LENGTH, 1.0, 0.0)
    examples = [Example(tokens, 0) for tokens in random.integers(VOCABULARY, size=(TEXTS, LENGTH))]
    step = Step("train", examples, [examples], 0, TEXTS * LENGTH, random, lambda one: [one])
    networks = {
        name: Diffusion(Blueprint(*process, {"width": 192, "layers": 4}, lengths), vocabulary)
        for name, process in PROCESSES.items()
    }

    def diffusion_loss(diffusion: Diffusion) -> torch.Tensor:
        return next(Denoising(diffusion, None).losses(step)).total

    def masked_lm_loss(diffusion: Diffusion, *, is_sparse: bool = False) -> torch.Tensor:
        texts, denoiser = [example.tokens for example in examples], diffusion.denoiser
        tokens, is_hidden = torch.from_numpy(np.concatenate(texts)), torch.rand(TEXTS * LENGTH) < 0.15
        rows = is_hidden.nonzero()[:, 0] if is_sparse else torch.arange(len(tokens))
        features = denoiser(tokens.masked_fill(is_hidden, VOCABULARY), diffusion.batch(texts, []), rows=rows)
        return functional.cross_entropy(denoiser.head(features), tokens.where(is_hidden, -100)[rows])

    def update(name: str, loss: Callable[[Diffusion], torch.Tensor]) -> Callable[[], None]:
        optimiser = torch.optim.AdamW(networks[name].parameters(), 1e-5, fused=True)

        def work() -> None:
            with torch.autocast("cpu", torch.bfloat16, precision == "bfloat16"):
                total = loss(networks[name])
            total.backward()
            optimiser.step()
            optimiser.zero_grad()

        return work

    contestants = {"masked LM": update("absorbing", masked_lm_loss)}
    contestants |= {name: update(name, diffusion_loss) for name in networks}
    contestants["sparse"] = update("absorbing", functools.partial(masked_lm_loss, is_sparse=True))
    with reusing_memory():
        found = race(contestants, turns)
    usual = found.pop("masked LM")
    return [precision, f"{usual:.2f}", *(f"{own / usual:.2f}x" for own in found.values())]


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--run", help="a run of d3pm with the absorbing kernel, to time its sampling too")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(harness.machine(options.threads))
    harness.print_table(
        ["Precision", "Masked-LM step (s)", "Absorbing", "Uniform", "Masked LM with its head on the masks only"],
        (
            training(name, options.turns)
            for name in dict.fromkeys([resolve_precision("auto", torch.device("cpu")), "float32"])
        ),
    )
    if options.run:
        harness.print_table(
            ["Samples in a call", "Texts per second, one token a pass", "`auto`", "Speed"],
            (sampling(options.run, samples, options.turns) for samples in (1, 16, 256)),
        )
