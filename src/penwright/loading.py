"""`penwright.load`."""

import functools
import os
from typing import Any, Literal, get_args

import torch
from transformers import PreTrainedModel

from penwright.decoding.similarity import Projection
from penwright.defaults import DEFAULT_MODEL
from penwright.diffusion.system import Diffusion
from penwright.diffusion_model import DiffusionModel
from penwright.engine.backends import Backend, Engine, Precision, return_freed_memory
from penwright.engine.checkpoint import NOT_A_GENERATOR, Checkpoint, Traits, is_diffusion, resolve_device
from penwright.errors import ModelError, OptionError
from penwright.model import Model
from penwright.specs import unknown
from penwright.style import STYLE_FOLDER
from penwright.style.system import Styles
from penwright.style_model import StyleModel

AnyModel = Model | DiffusionModel | StyleModel


def load(
    name: str | os.PathLike[str] | PreTrainedModel = DEFAULT_MODEL,
    tokenizer: Any = None,
    *,
    device: str = "auto",
    precision: Precision = "float32",
    backend: Backend | Literal["auto"] = "auto",
    revision: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> AnyModel:
    """Open a model by its Hub name or folder, or wrap a transformers model and tokenizer, which stay as they are.

    `device="auto"` is a GPU if there is one; for a model that you hold, it is where that model is. `precision` is
    exact by default; "int8" (CPU) and "bfloat16" trade accuracy for speed. `backend` overrides the probe's choice.
    """
    for option, value, choices in (
        ("precision", precision, get_args(Precision)),
        ("backend", backend, ("auto", *get_args(Backend))),
    ):
        if value not in choices:
            raise OptionError(unknown(option, str(value), choices))
    if tokenizer is not None and not hasattr(tokenizer, "decode"):
        raise OptionError(f"load's second argument is a tokenizer, not {tokenizer!r:.40}. Name a device with device=.")
    if device == "auto" and (precision == "int8" or backend == "compiled"):
        device = "cpu"
    held = not isinstance(name, str | os.PathLike)
    if isinstance(name, str | os.PathLike):
        label = os.path.expanduser(name)  # noqa: PTH111 - a Hub name must not be normalised as a path
        place = resolve_device(device)
        checkpoint = Checkpoint(label, revision, trust_remote_code, allow_pickle)
        label += f"@{revision}" if revision and "@" not in label else ""
        if is_diffusion(config := checkpoint.config()):
            if tokenizer is not None or precision != "float32" or backend not in ("auto", "eager"):
                raise OptionError(f"{label} is a diffusion run, which runs eagerly in float32 with its own tokenizer.")
            return DiffusionModel(label, Diffusion.open(checkpoint, place))
        model = checkpoint.generator(torch.bfloat16 if precision == "bfloat16" else torch.float32, config).to(place)
        tokenizer = checkpoint.tokenizer() if tokenizer is None else tokenizer
    else:
        model = name
        if tokenizer is None or not hasattr(model, "generation_config"):
            raise OptionError("Give load a name or a folder, or a transformers language model and its tokenizer.")
        label = model.name_or_path or type(model).__name__
        place = model.device if device == "auto" else resolve_device(device)
        checkpoint = Checkpoint(label, revision)
    traits, head = Traits.of(model, tokenizer), checkpoint.projection(model.config)
    projection = Projection(head["weight"].numpy(), head["bias"].numpy()) if head else None
    engine = Engine(model, traits.start_token, device=place, precision=precision, backend=backend, follow=held)
    del model
    return_freed_memory()
    opener = functools.partial(load_generator, device=str(place), precision=precision)
    generator = Model(label, engine, tokenizer, traits, opener, projection)
    if traits.habits.styles and not held:
        styles = Styles.open(checkpoint.folder(f"{STYLE_FOLDER}/*") / STYLE_FOLDER, tokenizer, place)
        return StyleModel(label, generator, styles)
    return generator


def load_generator(name: str | os.PathLike[str] | PreTrainedModel, **options: Any) -> Model:
    if isinstance(model := load(name, **options), DiffusionModel):
        raise ModelError(f"{model.name} {NOT_A_GENERATOR}")
    return model.generator if isinstance(model, StyleModel) else model
