"""Metrics of how well a language model predicts each token of a text (Su et al. 2022; Welleck et al. 2020)."""

from collections.abc import Iterator
from operator import ne
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from penwright.errors import OptionError
from penwright.metrics.corpus import Corpus
from penwright.metrics.estimates import Floats
from penwright.metrics.judged import GPT2, JudgedMetric, language_judge
from penwright.metrics.metric import SummedMetric
from penwright.metrics.reading import Join, Reading, continuations, read
from penwright.specs import modifier

_USUAL_WINDOW = 1024


class _TokenMetric(JudgedMetric, SummedMetric):
    english_judge: ClassVar[str] = GPT2

    window: Annotated[int, Field(ge=2)] | None = None
    """Tokens read at once: by default 1,024, or the judge's context window if that is less."""
    stride: PositiveInt | None = None
    """How far the window moves along a longer text: by default half its length."""
    bos: bool = modifier(True)
    """Start with the judge's opening token, if it has one. Without it a text's first token is not scored."""

    def readings(self, corpus: Corpus) -> list[Reading]:
        return corpus.shared(read, self.chosen_model(corpus), *self._reach(corpus), self._join(corpus))

    def settings(self, corpus: Corpus) -> dict[str, object]:
        window, stride, bos = self._reach(corpus)
        return super().settings(corpus) | {"window": window, "stride": stride, "bos": str(bos).lower()}

    def notes(self, corpus: Corpus) -> dict[str, int]:
        return super().notes(corpus) | {"tokens": sum(len(reading.logprobs) for reading in self.readings(corpus))}

    def _join(self, corpus: Corpus) -> Join | None:
        return None

    def _reach(self, corpus: Corpus) -> tuple[int, int, bool]:
        judge = language_judge(self.chosen_model(corpus))
        window = self.window or min(_USUAL_WINDOW, judge.window)
        if window > judge.window:
            raise OptionError(f"{self.name}: window={window} is more than the {judge.window} that {judge.name} reads.")
        if (stride := self.stride or window // 2) >= window:
            raise OptionError(f"{self.name}: stride={stride} would skip tokens. It must be below the window, {window}.")
        return window, stride, self.bos and judge.traits.opening is not None


class _PromptedMetric(_TokenMetric):
    join: Join = modifier("auto")
    """`auto` gives trimmed outputs their leading space back. `exact` reads them as they stand."""

    def settings(self, corpus: Corpus) -> dict[str, object]:
        return super().settings(corpus) | {"prompts": sum(source is not None for source in corpus.sources)}

    def notes(self, corpus: Corpus) -> dict[str, int]:
        added = sum(map(ne, corpus.outputs, corpus.shared(continuations, self.join), strict=True))
        return super().notes(corpus) | {"spaces_added": added}

    def _join(self, corpus: Corpus) -> Join | None:
        return self.join if any(source is not None for source in corpus.sources) else None


class Perplexity(_TokenMetric):
    """exp(-log-likelihood / tokens), pooled over the corpus. Prompts are not read."""

    name: ClassVar[str] = "perplexity"
    bounds: ClassVar[tuple[float, float]] = (1.0, np.inf)

    def statistics(self, corpus: Corpus) -> Floats:
        return np.array([(-text.logprobs.sum(dtype=np.float64), len(text.logprobs)) for text in self.readings(corpus)])

    def reduce(self, sums: Floats) -> Floats:
        return np.exp(super().reduce(sums))


class GenerativePerplexity(_PromptedMetric, Perplexity):
    """The perplexity of the outputs given their prompts. Closest to human text is best: low is loops, high is noise."""

    name: ClassVar[str] = "gen-ppl"


class LogprobCoherence(_PromptedMetric):
    """The mean over outputs of the log-probability per token, given the prompt (Su and Collier 2023)."""

    name: ClassVar[str] = "coherence-logprob"
    bounds: ClassVar[tuple[float, float]] = (-np.inf, 0.0)
    needs_sources: ClassVar[bool] = True

    def statistics(self, corpus: Corpus) -> Floats:
        logprobs = (reading.logprobs for reading in self.readings(corpus))
        return np.array([(text.mean(dtype=np.float64), 1.0) if len(text) else (0.0, 0.0) for text in logprobs])


class Accuracy(_TokenMetric):
    """The percentage of tokens that are the judge's likeliest."""

    name: ClassVar[str] = "accuracy"
    bounds: ClassVar[tuple[float, float]] = (0.0, 100.0)

    def counts(self, guess: int, token: int, since_seen: float) -> bool:
        """`since_seen` is how many tokens back the guess last occurred in the text, if it did."""
        return guess == token

    def statistics(self, corpus: Corpus) -> Floats:
        return np.array([(100 * sum(self._marks(text)), len(text.guesses)) for text in self.readings(corpus)], float)

    def _marks(self, text: Reading) -> Iterator[bool]:
        first = len(text.tokens) - len(text.guesses)
        last_seen = {token: place for place, token in enumerate(text.tokens[:first])}
        for place, guess in enumerate(text.guesses.tolist(), first):
            yield self.counts(guess, text.tokens[place], place - last_seen.get(guess, -np.inf))
            last_seen[text.tokens[place]] = place


class Rep(Accuracy):
    """The percentage of the judge's likeliest tokens that occur earlier in the text."""

    name: ClassVar[str] = "rep"

    lookback: PositiveInt | None = None
    """How many earlier tokens count: by default all. Welleck et al. use 128."""

    def counts(self, guess: int, token: int, since_seen: float) -> bool:
        return since_seen < (self.lookback or np.inf) + 1


class WrongRep(Rep):
    """As rep, but a repeat that is right does not count."""

    name: ClassVar[str] = "wrep"

    def counts(self, guess: int, token: int, since_seen: float) -> bool:
        return guess != token and super().counts(guess, token, since_seen)
