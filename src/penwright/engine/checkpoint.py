"""Opens a model and its tokenizer from the Hub or a folder, without running anything that came with them."""

import contextlib
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import get_hf_file_metadata, hf_hub_url, snapshot_download
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file

from penwright.defaults import PARSER_FILE, RUN_FILE
from penwright.errors import ModelError, OptionError, require_format

MAX_TOKENS = 8192
"""The context window given to a model that states none, such as T5 or BLOOM."""
MODEL_FORMAT = 1
PROJECTION_FILE = "projection.safetensors"
DIFFUSION_TYPE = "penwright-diffusion"
NOT_A_GENERATOR = "is a diffusion run, and this needs a model that writes from left to right."

_Loaded = TypeVar("_Loaded")
_OTHER_TASKS = ("ForMaskedLM", "Classification", "ForQuestionAnswering")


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

    def config(self) -> Any:
        folder = Path(self.name)
        if (folder / PARSER_FILE).exists():
            raise ModelError(f"{self.name} is a parser. Name it as a --labeller, or as in tree-f1:parser=FOLDER.")
        if (folder / RUN_FILE).exists() and not (folder / "config.json").exists():
            raise ModelError(
                f"{self.name} is a run that has no model yet. Run its training command again to resume it."
            )
        if folder.is_file() or (folder.is_dir() and not (folder / "config.json").exists()):
            raise ModelError(f"{self.name} is not a model's folder: that would hold a config.json.")
        config = self._open(transformers.AutoConfig.from_pretrained)
        # A configuration may name an attention kernel on the Hub, which is remote code too.
        config._attn_implementation = None
        return config

    def tokenizer(self) -> Any:
        def read(name: str, **options: Any) -> Any:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            # Given no tokenizer files, transformers builds one that knows next to nothing but its special tokens.
            if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 2:
                raise FileNotFoundError("it has no tokenizer files")
            return tokenizer

        return self._open(read)

    def folder(self, *patterns: str) -> Path:
        """A folder with those of the model's files that match. Only the Hub can tell which exist, so it is asked."""

        def read(name: str, **_: Any) -> Path:
            local = Path(name).is_dir()
            return Path(name if local else snapshot_download(name, revision=self.revision, allow_patterns=[*patterns]))

        return self._open(read)

    def file(self, name: str) -> Path:
        def read(model: str, trust_remote_code: bool, **options: Any) -> Path:
            return Path(str(cached_file(model, name, **options)))

        return self._open(read)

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
        return self.weights(kind, config, dtype)

    def masked_lm(self, config: Any = None) -> Any:
        config = config or self.config()
        if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder:
            raise ModelError(f"{self.name} is not a masked language model. Name one such as BERT.")
        return self.weights(transformers.AutoModelForMaskedLM, config, torch.float32)

    def projection(self, config: Any) -> dict[str, torch.Tensor] | None:
        """The `weight` and `bias` of the head that sequence-level contrast trained, if the model has one."""

        def read(name: str, trust_remote_code: bool, **options: Any) -> dict[str, torch.Tensor]:
            return safetensors.torch.load_file(str(cached_file(name, PROJECTION_FILE, **options)))

        if not Habits.of(config).projection:
            return None
        try:
            return self._open(read)
        except ModelError:
            # save_pretrained and push_to_hub carry the note in the configuration along, but not the file.
            if Path(self.name, PROJECTION_FILE).exists():
                raise
            warnings.warn(f"{self.name} lacks its {PROJECTION_FILE}, so it decodes by likelihood alone.", stacklevel=1)
            return None

    def weights(self, kind: Any, config: Any, dtype: torch.dtype, *, unused: tuple[str, ...] = ()) -> Any:
        """`unused` are prefixes of weights that the checkpoint may lack."""
        only_safe = None if self.allow_pickle else True
        model, report = self._open(
            kind.from_pretrained, config=config, dtype=dtype, use_safetensors=only_safe, output_loading_info=True
        )
        if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
            raise ModelError(f"{self.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        return model

    def _open(self, read: Callable[..., _Loaded], **options: Any) -> _Loaded:
        options |= {"revision": self.revision, "trust_remote_code": self.trust_remote_code}
        # A damaged file can fail in any of several parsers, each with its own exceptions.
        try:
            with quiet():
                try:
                    return read(self.name, local_files_only=True, **options)
                except Exception:
                    # Files that are not downloaded yet show as all kinds of error, so only a folder's is final.
                    if Path(self.name).is_dir():
                        raise
            self._require_on_hub()
            with _without_conversion():
                return read(self.name, **options)
        except Exception as error:
            raise ModelError(f"Cannot open the model {self.name!r}: {self._explain(error)}") from error

    def _require_on_hub(self) -> None:
        """One request with no retries. A download would spend half a minute on them before it gave up."""
        try:
            get_hf_file_metadata(hf_hub_url(self.name, "config.json", revision=self.revision))
        except hub_errors.GatedRepoError:
            reason = "it is gated. Accept its terms on the Hub, then log in with `hf auth login`."
        except hub_errors.RevisionNotFoundError:
            reason = f"it has no revision {self.revision!r}."
        except hub_errors.EntryNotFoundError:
            reason = "it has no config.json, so it is not a transformers model."
        except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
            reason = "there is no such folder, and no such model on the Hub. If it is private, run `hf auth login`."
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:80] or type(error).__name__
            reason = f"no usable copy is on this machine, and the Hub failed ({cause}). Check the name and the network."
        else:
            return
        raise ModelError(reason)

    def _explain(self, error: BaseException) -> str:
        message = str(error)
        if "trust_remote_code" in message:
            return "it needs its own code to run. If you trust that code, pass trust_remote_code (--trust-remote-code)."
        if "model.safetensors" in message and not self.allow_pickle and isinstance(error, OSError):
            return (
                "it has no safetensors weights. Pickled weights can run code; if it has those and you trust them, "
                "pass allow_pickle (--allow-pickle)."
            )
        return message.strip().partition("\n")[0]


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
    """Finding no safetensors, transformers would ask a public service to convert the model in a pull request."""
    switch = "DISABLE_SAFETENSORS_CONVERSION"
    was_unset = switch not in os.environ
    os.environ.setdefault(switch, "1")
    try:
        yield
    finally:
        if was_unset:
            os.environ.pop(switch, None)


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise OptionError(f"The device {name!r} is not available here. Use 'auto' or 'cpu'.") from error


def context_window(config: Any, *first_names: str) -> int:
    configs = (config, config.get_text_config(decoder=True))
    names = (*first_names, "max_position_embeddings", "max_seq_len")
    stated = (getattr(source, name, None) for name in names for source in configs)
    return next((size for size in stated if size and size > 0), MAX_TOKENS)


@dataclass(frozen=True)
class Habits:
    """What training taught a model besides its weights. It is kept in config.json, under `penwright`."""

    ends: bool = False
    """Whether it learnt where a document ends."""
    replies: bool = False
    """Whether plain text is a turn to reply to."""
    separator: str | None = None
    """What parts the turns of such a text."""
    projection: bool = False
    """Whether a head beside the weights tells how well a text fits its source."""
    alpha: float | None = None
    """How much that should count in a search, if CoNT trained the head."""
    styles: bool = False
    """Whether it is the generator of a style run."""

    @classmethod
    def of(cls, config: Any) -> "Habits":
        stored = dict(getattr(config, "penwright", None) or {})
        require_format("The model", stored.pop("format", MODEL_FORMAT), MODEL_FORMAT)
        return cls(**stored)

    def store(self, config: Any) -> None:
        config.penwright = {"format": MODEL_FORMAT} | asdict(self)


@dataclass(frozen=True)
class Traits:
    """What decoding takes from a checkpoint: its sizes and special tokens, and none of its sampling settings."""

    vocabulary: int
    window: int
    """The most tokens that the decoder can hold."""
    prompt_window: int
    """The same for the encoder, if there is one."""
    end_tokens: tuple[int, ...]
    start_token: int | None
    """The decoder's first input in an encoder-decoder model; None in a causal one."""
    opening: int | None
    """What a causal model starts a text with."""
    forced_first: int | None
    forced_last: int | None
    habits: Habits = Habits()

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> "Traits":
        vocabulary = model.get_input_embeddings().weight.shape[0]

        def tokens(name: str, *sources: Any) -> tuple[int, ...]:
            stated = (getattr(source, name, None) for source in (model.generation_config, model.config, *sources))
            found: Any = next((value for value in stated if value is not None), [])
            return tuple(token for token in ([found] if isinstance(found, int) else found) if 0 <= token < vocabulary)

        def token(name: str, *sources: Any) -> int | None:
            return next(iter(tokens(name, *sources)), None)

        ends = tokens("eos_token_id", tokenizer)
        window = context_window(model.config, "max_decoder_position_embeddings", "max_target_positions")
        habits = Habits.of(model.config)
        if not model.config.is_encoder_decoder:
            return cls(vocabulary, window, window, ends, None, token("bos_token_id", tokenizer), None, None, habits)
        starts = tokens("decoder_start_token_id") or tokens("bos_token_id")
        if not starts:
            raise ModelError(f"{type(model).__name__} does not say how its decoder starts. Set decoder_start_token_id.")
        prompt_window = context_window(model.config, "max_encoder_position_embeddings", "max_source_positions")
        forced = token("forced_bos_token_id"), token("forced_eos_token_id")
        return cls(vocabulary, window, prompt_window, ends, starts[0], None, *forced, habits)
