"""Opens a model and its tokenizer from the Hub or a folder, without running anything that came with them."""

import contextlib
import functools
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from transformers.utils import logging as transformers_logging

from penwright.defaults import PARSER_FILE, RUN_FILE
from penwright.engine.devices import resolve_device as resolve_device
from penwright.engine.hub import CONFIG_FILE, Repository, cannot_open
from penwright.engine.traits import Habits as Habits
from penwright.engine.traits import Traits as Traits
from penwright.engine.traits import context_window as context_window
from penwright.errors import ModelError, PenwrightError

PROJECTION_FILE = "projection.safetensors"
DIFFUSION_TYPE = "penwright-diffusion"
NOT_A_GENERATOR = "is a diffusion run, and this needs a model that writes from left to right."

_OTHER_TASKS = ("ForMaskedLM", "Classification", "ForQuestionAnswering")
_TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json"),
)
_SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_ONLY_PICKLED = (
    "it has no safetensors weights. Pickled weights can run code; if it has those and you trust them, "
    "pass allow_pickle (--allow-pickle). For a judge or an amateur, name a copy made by save_pretrained."
)


class _DiffusionConfig(transformers.PreTrainedConfig):
    model_type = DIFFUSION_TYPE


transformers.AutoConfig.register(DIFFUSION_TYPE, _DiffusionConfig)


def is_diffusion(config: Any) -> bool:
    return isinstance(config, _DiffusionConfig)


@dataclass(frozen=True)
class Checkpoint:
    """Where a model is, and how far it is trusted. Files that are already downloaded are used without the network."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False

    @functools.cached_property
    def _repository(self) -> Repository | None:
        return Repository.named(self.name, self.revision)

    @property
    def commit(self) -> str | None:
        return self._repository.commit if self._repository else None

    @property
    def lasting_name(self) -> str:
        """What opens these very files again, from any folder and after the Hub has moved on."""
        return f"{self._repository.name}@{self.commit}" if self._repository else str(Path(self.name).resolve())

    def config(self) -> Any:
        folder = self.folder()
        if not (folder / CONFIG_FILE).exists():
            raise ModelError(f"{self.name} {_instead_of_a_model(folder)}")
        config = self._open(transformers.AutoConfig.from_pretrained, "its code")
        # A configuration may name an attention kernel on the Hub, which is remote code too.
        config._attn_implementation = None
        return config

    def tokenizer(self) -> Any:
        def read(name: str, **options: Any) -> Any:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            # Given no tokenizer files, transformers builds one that knows next to nothing but its special tokens.
            if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 2:
                raise FileNotFoundError("it has no tokenizer files.")
            return tokenizer

        # transformers silently does without any of these that is not downloaded yet.
        if not (self.folder(*_TOKENIZER_FILES) / "tokenizer.json").exists():
            self.folder("vocab.json", "merges.txt")
        return self._open(read, "its tokenizer", if_missing=Exception)

    def folder(self, *patterns: str) -> Path:
        """A folder with those of the model's files that match."""
        return self._repository.fetch(*patterns) if self._repository else Path(self.name)

    def file(self, name: str) -> Path:
        if not (path := self.folder(name) / name).is_file():
            raise cannot_open(self.name, f"it has no {name}.")
        return path

    def generator(self, dtype: torch.dtype, config: Any = None) -> Any:
        config = config or self.config()
        if is_diffusion(config):
            raise ModelError(f"{self.name} {NOT_A_GENERATOR}")
        masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder
        if (masked and not getattr(config, "is_decoder", False)) or any(
            kind.endswith(_OTHER_TASKS) for kind in config.architectures or ()
        ):
            raise ModelError(f"{self.name} does not generate text. Name a causal or encoder-decoder language model.")
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        # Without this file, transformers would silently take the end tokens from the configuration.
        self.folder("generation_config.json")
        return self.weights(kind, config, dtype)

    def masked_lm(self, config: Any = None) -> Any:
        config = config or self.config()
        if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder:
            raise ModelError(f"{self.name} is not a masked language model. Name one such as BERT.")
        return self.weights(transformers.AutoModelForMaskedLM, config, torch.float32)

    def projection(self, config: Any) -> dict[str, torch.Tensor] | None:
        """The `weight` and `bias` of the head that sequence-level contrast trained, if the model has one."""
        if not Habits.of(config).projection:
            return None
        try:
            path = self.file(PROJECTION_FILE)
        except ModelError:
            if self._repository and self._repository.has(PROJECTION_FILE):
                raise
            # save_pretrained and push_to_hub carry the note in the configuration along, but not the file.
            warnings.warn(f"{self.name} lacks its {PROJECTION_FILE}, so it decodes by likelihood alone.", stacklevel=1)
            return None
        with self._explaining():
            return safetensors.torch.load_file(path)

    def weights(self, kind: Any, config: Any, dtype: torch.dtype, *, unused: tuple[str, ...] = ()) -> Any:
        """`unused` are prefixes of weights that the checkpoint may lack."""

        def read(name: str, local_files_only: bool, **options: Any) -> Any:
            # Where peft is installed, transformers asks the Hub for an adapter in spite of local_files_only.
            where = {"local_files_only": local_files_only}
            return kind.from_pretrained(name, adapter_kwargs=where, output_loading_info=True, **where, **options)

        if not self.allow_pickle and self._repository and {*map(self._repository.has, _SAFE_WEIGHTS)} == {False}:
            raise cannot_open(self.name, _ONLY_PICKLED)
        only_safe = None if self.allow_pickle else True
        model, report = self._open(read, "some of its weights", config=config, dtype=dtype, use_safetensors=only_safe)
        if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
            raise ModelError(f"{self.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        return model

    def _open[Loaded](
        self, read: Callable[..., Loaded], what: str, if_missing: type[Exception] = OSError, **options: Any
    ) -> Loaded:
        """`if_missing` is the kind of error by which `read` shows that `what` it needs is not downloaded yet."""
        options["trust_remote_code"], repository = self.trust_remote_code, self._repository
        with self._explaining(), _without_conversion():
            if repository is None:
                with quiet():
                    return read(self.name, local_files_only=True, **options)
            options["revision"] = repository.revision
            with contextlib.suppress(if_missing), quiet():
                return read(repository.name, local_files_only=True, **options)
            with repository.downloading(what):
                return read(repository.name, local_files_only=False, **options)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        # A damaged file can fail in any of several parsers, each with its own exceptions.
        try:
            yield
        except PenwrightError:
            raise
        except Exception as error:
            raise cannot_open(self.name, self._explain(error)) from error

    def _explain(self, error: BaseException) -> str:
        message = str(error)
        if "trust_remote_code" in message:
            return "it needs its own code to run. If you trust that code, pass trust_remote_code (--trust-remote-code)."
        if "file named model.safetensors" in message and not self.allow_pickle and isinstance(error, OSError):
            return _ONLY_PICKLED
        reason = message.strip().partition("\n")[0]
        return f"{reason.rstrip('.')}. {self._repository.how_to_update}" if self._repository else reason


def _instead_of_a_model(folder: Path) -> str:
    if (folder / PARSER_FILE).exists():
        return "is a parser. Name it as a --labeller, or as in tree-f1:parser=FOLDER."
    if (folder / RUN_FILE).exists():
        return "is a run that has no model yet. Run its training command again to resume it."
    if (folder / "adapter_config.json").exists():
        return "is only an adapter. Name the run that holds it, or save it with its base by peft's merge_and_unload."
    return "is not a model's folder: that would hold a config.json."


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Reading local files is too quick for a progress bar, and what matters in the load report becomes an error."""
    shown, verbosity = transformers_logging.is_progress_bar_enabled(), transformers_logging.get_verbosity()
    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity(max(verbosity, logging.ERROR))
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if shown:
            transformers_logging.enable_progress_bar()


@contextlib.contextmanager
def _without_conversion() -> Iterator[None]:
    """Finding no safetensors, even in its cache, transformers would have a public service open a pull request."""
    switch = "DISABLE_SAFETENSORS_CONVERSION"
    was_unset = switch not in os.environ
    os.environ.setdefault(switch, "1")
    try:
        yield
    finally:
        if was_unset:
            os.environ.pop(switch, None)
