"""What penwright reads from a model's configuration: its sizes, its special tokens and what training taught it."""

from dataclasses import asdict, dataclass
from typing import Any

from penwright.errors import ModelError, require_format

MAX_TOKENS = 8192
"""The context window given to a model that states none, such as T5 or BLOOM."""
MODEL_FORMAT = 1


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
    def of(cls, config: Any) -> Habits:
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
    def of(cls, model: Any, tokenizer: Any) -> Traits:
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
