import functools

import pytest
from diffusion_runs import save_encoder, save_pictures, train_diffusion
from servers import Server
from style_runs import train_style
from tiny_models import build_model, build_tokenizer

import penwright as pw


@pytest.fixture(scope="session")
def folders(tiny_folder, tmp_path_factory):
    """The served models' folders by their names. `long` has a window in which a search takes many seconds."""
    home = tmp_path_factory.mktemp("served")
    build_model("gpt2", n_positions=4096).save_pretrained(home / "long")
    build_tokenizer().save_pretrained(home / "long")
    train_diffusion("d3pm", home / "diffusion", kernel="uniform")
    for name, caption in save_pictures(home / "pictures").items():
        (home / "pictures" / name).with_suffix(".txt").write_text(caption)
    train_diffusion("d3pm", home / "captions", data=home / "pictures", encoder=save_encoder(home / "vit"))
    train_style(home / "style", steps=120, learning_rate=4e-3)
    tiny = {"plain": tiny_folder("gpt2"), "chat": tiny_folder("llama", chat=True), "org/t5": tiny_folder("t5")}
    return tiny | {name: str(home / name) for name in ("long", "diffusion", "captions", "style")}


@pytest.fixture(scope="session")
def server(folders):
    with Server(*(f"--model={name}={folder}" for name, folder in folders.items())) as running:
        yield running
        assert running.metric("faults_total") == 0
        assert "Traceback" not in running.log


@pytest.fixture(scope="session")
def local(folders):
    """`local(name)` is the same model in this process, which the server's answers are held against."""

    @functools.cache
    def load(name):
        model = pw.load(folders[name], device="cpu")
        model.warm_up()
        return model

    return load
