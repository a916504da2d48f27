"""A loaded model, and the calls that make it write."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Unpack

from penwright.decoding import calibration
from penwright.decoding.jobs import Job, Run, run_jobs
from penwright.decoding.similarity import NO_HEAD, Frame, Projection, embed
from penwright.decoding.strategies import Greedy
from penwright.decoding.strategy import AnyStrategy, Situation, Strategy, parse_strategy
from penwright.decoding.streaming import Stream
from penwright.decoding.text import Detokenizer
from penwright.decoding.tree import Rules
from penwright.engine.backends import Engine
from penwright.engine.checkpoint import Traits
from penwright.engine.frontier import Floats, Frontier
from penwright.errors import InputError, OptionError, PromptError
from penwright.options import DEFAULT_NEW_TOKENS, DEFAULT_REPLY_TOKENS, GenerateKeywords, GenerateOptions
from penwright.prompts import PromptEncoder, as_prompts
from penwright.records import Generation, Prompt

_FOR_DIFFUSION = ("length", "infill", "image", "control", "fluency", "trace")
_WORTH_COMPILING = 600
"""Work of this many steps ends sooner if it waits for the kernels than if it goes on without them."""
_ROWS_PER_STEP = 4
"""About this many rows of a batch cost as much as a step of their own."""


class Model:
    """A causal or encoder-decoder language model. `penwright.load` makes one."""

    kind = "generator"

    def __init__(
        self,
        name: str,
        engine: Engine,
        tokenizer: Any,
        traits: Traits,
        opener: Callable[[str], Model],
        projection: Projection | None = None,
    ) -> None:
        """`opener` loads another model that a strategy names, the way this one was loaded."""
        self._open = functools.lru_cache(maxsize=1)(opener)
        self.name, self.engine, self.tokenizer, self.traits = name, engine, tokenizer, traits
        self.detokenizer, self.projection = Detokenizer(tokenizer), projection
        self.prompts = PromptEncoder(
            tokenizer,
            vocabulary=traits.vocabulary,
            window=traits.prompt_window,
            opening=traits.opening,
            separator=traits.habits.separator,
        )
        self._calibration: tuple[object, tuple[Floats, Floats]] | None = None
        self._steps_asked = 0

    def __repr__(self) -> str:
        return f"Model({self.name!r}, backend={self.engine.backend!r}, precision={self.engine.precision!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """The model's part of each result's settings."""
        engine = self.engine
        return {
            "model": self.name,
            "backend": engine.backend,
            "precision": engine.precision,
            "device": str(engine.device),
        }

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        strategy: str | AnyStrategy = "auto",
        **options: Unpack[GenerateKeywords],
    ) -> list[Generation]:
        """Continue each prompt. The results are in input order, `samples` for each prompt.

        A prompt is text, a list of token ids, or chat messages. `penwright.options.GenerateOptions` has the options.
        """
        return list(self.generate_lazily(prompts, strategy, **options))

    def generate_lazily(
        self,
        prompts: Prompt | Iterable[Prompt],
        strategy: str | AnyStrategy = "auto",
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Generation]:
        """Like `generate`, but hands each result over as soon as its turn comes. Every prompt is checked at once."""
        jobs = self.plan(prompts, strategy, **options)
        lengths = [job.rules.max_new_tokens for job in jobs]
        rows = sum(job.rules.max_new_tokens * job.samples for job in jobs)
        self._steps_asked += max(*lengths, 0, rows // _ROWS_PER_STEP)
        run, batch_size = self.begin(), self._options(options).batch_size
        # The copying back end takes prompts one at a time, so a batch would only hold more caches.
        return run_jobs(run, jobs, batch_size or (1 if self.engine.backend == "copying" else None))

    def stream(
        self, prompt: Prompt, strategy: str | AnyStrategy = "auto", **options: Unpack[GenerateKeywords]
    ) -> Stream:
        """Yield one prompt's continuation in pieces of text, which join to what `generate` gives."""
        jobs = self.plan(prompt, strategy, **options)
        if len(jobs) != 1 or jobs[0].samples != 1:
            raise OptionError("stream takes one prompt and samples=1. Use generate for more.")
        # A reader is waiting for the first words, so this job's own length is no reason to compile first.
        run = self.begin()
        self._steps_asked += jobs[0].rules.max_new_tokens
        return Stream(run, jobs[0])

    def plan(
        self, prompts: Prompt | Iterable[Prompt], strategy: str | AnyStrategy, **options: Unpack[GenerateKeywords]
    ) -> list[Job]:
        """Check a call of `generate`, and give its jobs to a caller that schedules them itself."""
        settings = self._options(options)
        return self._plan(as_prompts(prompts), parse_strategy(strategy), settings)

    def begin(self, find: Callable[[Any], Model] | None = None) -> Run:
        """A run, whose jobs can share forward passes. With `find`, no model that a strategy names is ever loaded."""
        if self._steps_asked >= _WORTH_COMPILING:
            self.warm_up()
        return _Run(self, find)

    def embed(self, source: Prompt, texts: Sequence[str]) -> tuple[Floats, Floats]:
        """Unit vectors of a source and of texts for it, by a CoNT model's head. Their cosine is how well they fit."""
        if self.projection is None:
            raise OptionError(NO_HEAD)
        [job] = self._plan([source], Greedy(), self._options({}))
        frame = Frame(self.tokenizer, self.traits)
        inputs = [frame.of_text(text) for text in ([texts] if isinstance(texts, str) else texts)]
        if (longest := max(map(len, inputs), default=0)) > self.traits.window:
            raise InputError(f"A text has {longest:,} tokens, too many for the window of {self.traits.window:,}.")
        return embed(self.engine.frontier(), self.projection, job.encoded.tokens, inputs)

    def warm_up(self) -> None:
        """Build the CPU kernels now if they are missing, so that no later call runs without them."""
        self.engine.warm_up()

    def takes(self, strategy: AnyStrategy) -> bool:
        return isinstance(strategy, Strategy)

    def calibration(self) -> tuple[Floats, Floats]:
        """The mean and the deviation of each dimension of the final hidden state, which `calibrated` divides out."""
        if self._calibration is None or self._calibration[0] is not self.engine.version:
            seq2seq = self.traits.start_token is not None
            measured = calibration.measure(
                self.engine.frontier(), self._calibration_ids, self.traits.window, seq2seq=seq2seq
            )
            self._calibration = (self.engine.version, measured)
        return self._calibration[1]

    @functools.cached_property
    def is_tuned_for_chat(self) -> bool:
        return self.prompts.is_tuned_for_chat(self.traits.end_tokens)

    def companion(self, other: str | Model) -> Model:
        """A second model for a strategy to consult, which must read the same tokens."""
        model = self._open(other) if isinstance(other, str) else other
        if model.tokenizer.get_vocab() != self.tokenizer.get_vocab():
            raise OptionError(f"{model.name} and {self.name} have different vocabularies. Name one of the same family.")
        if (model.traits.start_token is None) != (self.traits.start_token is None):
            raise OptionError(f"Only one of {model.name} and {self.name} is an encoder-decoder model.")
        if self.engine.backend == "compiled":
            model.warm_up()
        return model

    def _options(self, given: GenerateKeywords) -> GenerateOptions:
        options: dict[str, Any] = {"chat": self.traits.habits.replies, **given}
        return GenerateOptions(**options)

    def _calibration_ids(self, text: str) -> Sequence[int]:
        return [token % self.traits.vocabulary for token in self.prompts.text(text)]

    def _plan(self, prompts: Sequence[Prompt], strategy: Strategy, options: GenerateOptions) -> list[Job]:
        options.refuse(_FOR_DIFFUSION, f"{self.name}, which is not a diffusion run")
        options.refuse(["to"], f"{self.name}, which is not a style run")
        seeds = options.for_each("seed", len(prompts))
        if outside := [token for token in options.end_tokens or () if token >= self.traits.vocabulary]:
            raise OptionError(f"end_tokens has {outside[0]}, outside the vocabulary of {self.traits.vocabulary}.")
        chat = self.is_tuned_for_chat if options.chat is None else options.chat
        resolve = functools.cache(functools.partial(self._resolve, strategy, options))
        jobs, seq2seq = [], self.traits.start_token is not None
        for index, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
            try:
                encoded = self.prompts.encode(prompt, chat=chat)
                budget = self._budget(len(encoded.tokens), options, chat=encoded.chat)
            except InputError as error:
                raise PromptError(str(error), index, len(prompts)) from None
            splits = self.detokenizer.splits_characters(encoded.tokens)
            ends = options.end_tokens is not None or self.traits.habits.ends
            head = (True, self.traits.habits.alpha) if self.projection else (False, None)
            situation = Situation(seq2seq, encoded.chat, options.samples, splits, ends, *head)
            jobs.append(Job(index, prompt, encoded, *resolve(situation, budget), seed, options.samples))
        return jobs

    def _resolve(
        self, strategy: Strategy, options: GenerateOptions, situation: Situation, budget: int
    ) -> tuple[Strategy, Rules]:
        traits, resolved = self.traits, strategy.resolve(situation)
        # Special tokens never reach the text, so one that is named as a stop string has to end it as a token.
        special = {
            token.content: index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special
        }
        ends = traits.end_tokens if options.end_tokens is None else options.end_tokens
        ends += tuple(special[stop] for stop in options.stop or () if stop in special and special[stop] not in ends)
        return resolved, Rules(
            max_new_tokens=budget,
            min_new_tokens=options.min_new_tokens,
            end_tokens=ends,
            stop=options.stop or (),
            filters=resolved.all_filters(),
            start_token=traits.start_token,
            forced_first=traits.forced_first,
            forced_last=traits.forced_last if options.end_tokens is None else None,
            logprobs=options.logprobs or options.candidates > 0,
            candidates=options.candidates,
        )

    def _budget(self, length: int, options: GenerateOptions, *, chat: bool) -> int:
        """How many tokens may follow a prompt of this length."""
        window = self.traits.window
        room = window - (length if self.traits.start_token is None else 1)
        if length > (limit := self.traits.prompt_window) or room < 1:
            raise InputError(
                f"The prompt has {length:,} tokens, too many for the context window of {limit:,}. Shorten it."
            )
        usual = min(room, DEFAULT_REPLY_TOKENS if chat else DEFAULT_NEW_TOKENS)
        budget = options.max_new_tokens or max(usual, options.min_new_tokens)
        if budget > room:
            raise InputError(
                f"The prompt has {length:,} tokens, so the context window of {window:,} has room for {room:,} new "
                f"ones, not {budget:,}. Ask for fewer, or shorten the prompt."
            )
        return budget


@dataclasses.dataclass
class _Run:
    """The model as the strategies of one call see it."""

    model: Model
    find: Callable[[Any], Model] | None

    def __post_init__(self) -> None:
        model, find = self.model, self.find
        self.frontier: Frontier = model.engine.frontier()
        self.detokenizer, self.calibration = model.detokenizer, model.calibration
        self.window, self.projection, self.settings = model.traits.window, model.projection, model.settings
        self.companion = functools.cache(lambda other: _Run(model.companion(find(other) if find else other), find))
