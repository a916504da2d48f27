"""The base of every decoding strategy, and the names by which specs find strategies and filters."""

import functools
import importlib.metadata
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from penwright.decoding import filters as repetition
from penwright.decoding.filters import Filter
from penwright.decoding.tree import Hypothesis, Tree
from penwright.diffusion.samplers import Sampler
from penwright.errors import OptionError
from penwright.specs import Options, modifier, parse_spec, unknown
from penwright.style.options import Restyle

PLUGIN_GROUP = "penwright.plugins"
MAX_WIDTH = 1024
"""The most hypotheses that one search may keep alive."""

_STRATEGIES: dict[str, type[Strategy]] = {}
_FILTERS: dict[str, Filter] = {}


def _find_filters(given: Any) -> Any:
    listed = given.split("+") if isinstance(given, str) else [given] if callable(given) else given
    if not isinstance(listed, Sequence):
        return given
    return tuple(_find("filter", _FILTERS, item.strip()) if isinstance(item, str) else item for item in listed)


@dataclass(frozen=True)
class Situation:
    """What is known about a prompt's job before it starts."""

    encoder_decoder: bool
    chat: bool
    samples: int
    splits_characters: bool = False
    """Whether the tokenizer spells much of the prompt in single bytes, as an English one does with Korean."""
    chosen_ends: bool = False
    """Whether the text is meant to end at an end token: the caller named them, or training taught them."""
    has_projection: bool = False
    """Whether the model has a head that tells how well a text fits its source."""
    alpha: float | None = None
    """The weight for that head which CoNT's training settled on."""


class Strategy(Options):
    """A decoding algorithm, written for one prompt. The options here work with every one of them."""

    no_repeat_ngram: Annotated[int, Field(ge=0, le=1024)] | None = modifier(None)
    """No run of this many tokens occurs twice. 0 is off."""
    ngram_window: Annotated[int, Field(ge=1)] | None = modifier(None)
    """Blocking looks back over this many tokens only."""
    ngram_prompt: bool = modifier(True)
    """Whether the prompt's n-grams count as having occurred."""
    ngram_spare_words: bool = modifier(False)
    """Ban a token inside a word only in a repeat four times as long, so that names keep their spelling."""
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = modifier(1.0)
    presence_penalty: Annotated[float, Field(ge=-100, le=100)] = modifier(0.0)
    frequency_penalty: Annotated[float, Field(ge=-100, le=100)] = modifier(0.0)
    dry: Annotated[float, Field(ge=0, le=100)] = modifier(0.0)
    """The DRY multiplier; 0.8 is usual."""
    dry_base: Annotated[float, Field(ge=1, le=100)] = modifier(1.75)
    dry_allowed: Annotated[int, Field(ge=1, le=64)] = modifier(2)
    dry_breakers: bool = modifier(True)
    filters: Annotated[tuple[Filter, ...], BeforeValidator(_find_filters)] = modifier(())
    """Filters of your own. A spec names registered ones, joined by `+`."""

    samples_per_search: ClassVar[int] = 1
    """How many of a prompt's samples one call of `search` may be asked for."""

    def __post_init__(self) -> None:
        if self.no_repeat_ngram is None and (self.ngram_window or not self.ngram_prompt or self.ngram_spare_words):
            raise OptionError(
                "ngram_window, ngram_prompt and ngram_spare_words apply only together with no_repeat_ngram"
            )
        if self.ngram_window and self.ngram_window < (self.no_repeat_ngram or 0):
            raise OptionError(f"ngram_window={self.ngram_window} is too short to hold one of the blocked n-grams")
        if not self.dry and (self.dry_base, self.dry_allowed, self.dry_breakers) != (1.75, 2, True):
            raise OptionError("dry_base, dry_allowed and dry_breakers apply only together with dry")

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        """Return a finished hypothesis for each of `randoms`, which are the samples' own random generators."""
        raise OptionError(f"{type(self).__name__} has no search method.")

    def resolve(self, situation: Situation) -> Strategy:
        """The strategy that actually runs. Raises an OptionError if this one does not apply."""
        if situation.samples > 1 and not self.is_random:
            raise OptionError(
                f"samples={situation.samples} does not apply to {self.name}, which has one result per prompt. "
                "Use sample, beam, diverse or contrastive:sample_first=2."
            )
        return self

    @property
    def is_random(self) -> bool:
        """Whether the result depends on the seed."""
        return False

    def rows(self, samples: int) -> int:
        """How many hypotheses a step feeds to the model, which decides how many prompts make a batch."""
        return samples

    def all_filters(self) -> tuple[Filter, ...]:
        partial, chosen = functools.partial, list[Filter]()
        if self.repetition_penalty != 1:
            chosen.append(partial(repetition.penalise_repetition, penalty=self.repetition_penalty))
        if self.presence_penalty or self.frequency_penalty:
            counts = partial(repetition.penalise_counts, presence=self.presence_penalty)
            chosen.append(partial(counts, frequency=self.frequency_penalty))
        if self.dry:
            dry = partial(repetition.penalise_dry, multiplier=self.dry, base=self.dry_base)
            chosen.append(partial(dry, allowed=self.dry_allowed, breakers=self.dry_breakers))
        if self.no_repeat_ngram:
            blocking = partial(repetition.block_ngrams, size=self.no_repeat_ngram, window=self.ngram_window)
            chosen.append(partial(blocking, prompt=self.ngram_prompt, spare_words=self.ngram_spare_words))
        return (*chosen, *self.filters)


type AnyStrategy = Strategy | Sampler | Restyle


def register[Plugin: type[Strategy] | Filter](plugin: Plugin) -> Plugin:
    """Let specs name a strategy class by its `name`, or a filter function by its own."""
    registry: dict[str, Any] = _STRATEGIES if isinstance(plugin, type) else _FILTERS
    name = getattr(plugin, "name", None) or getattr(plugin, "__name__", "")
    if not name or name != name.lower():
        raise OptionError(f"{plugin!r} needs a lower-case `name` to be registered under.")
    if name in registry and registry[name].__module__ != plugin.__module__:
        raise OptionError(f"The name {name!r} is taken by {registry[name].__module__}.")
    registry[name] = plugin
    return plugin


def parse_strategy(spec: str | AnyStrategy) -> Strategy:
    """The strategy that a spec such as `contrastive:k=8,alpha=0.6` names."""
    if not isinstance(strategy := parse_any_strategy(spec), Strategy):
        runs = "diffusion" if isinstance(strategy, Sampler) else "style"
        raise OptionError(f"{strategy.name} applies only to {runs} runs. Use a strategy such as auto or greedy.")
    return strategy


def parse_any_strategy(spec: str | AnyStrategy) -> AnyStrategy:
    """The same, or that of a diffusion or style run."""
    if isinstance(spec, Strategy | Sampler | Restyle):
        return spec
    if not isinstance(spec, str):
        raise OptionError(f"A strategy is a spec such as 'greedy', or an object such as Greedy(), not {spec!r}.")
    name, options = parse_spec(spec)
    kind: Any = _find("strategy", ChainMap[str, Any](_STRATEGIES, Sampler.known, {Restyle.name: Restyle}), name)
    strategy: AnyStrategy = kind(**options)
    return strategy


def _find[Found](kind: str, registry: Mapping[str, Found], name: str) -> Found:
    if name not in registry:
        for entry in importlib.metadata.entry_points(group=PLUGIN_GROUP, name=name):
            register(entry.load())
    if name not in registry:
        raise OptionError(unknown(kind, name, registry))
    return registry[name]
