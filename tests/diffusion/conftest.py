import functools

import pytest
from diffusion_runs import TEXTS, save_masked_lm, train_diffusion
from tiny_models import build_tokenizer


@pytest.fixture(scope="session")
def diffusion_folder(tmp_path_factory):
    """`diffusion_folder(spec)` is a run of two steps. `bert` starts from a masked LM; `bytes` spells in bytes."""

    @functools.cache
    def train(spec):
        folder = tmp_path_factory.mktemp("diffusion")
        if spec == "bert":
            train_diffusion("d3pm", folder / "run", model=save_masked_lm(folder / "bert"), data=TEXTS[:4])
        elif spec == "bytes":
            build_tokenizer().save_pretrained(folder / "tokenizer")
            train_diffusion("d3pm", folder / "run", tokenizer=str(folder / "tokenizer"))
        else:
            train_diffusion(spec, folder / "run")
        return str(folder / "run")

    return train
