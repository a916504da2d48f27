"""A loaded style run, which also answers the calls of a `Model`."""

import collections
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from penwright.data.styles import style_key
from penwright.decoding.strategies import Auto, Beam, Greedy
from penwright.decoding.strategy import AnyStrategy, parse_any_strategy
from penwright.engine.frontier import batches
from penwright.engine.inference import inference
from penwright.errors import InputError, OptionError, PromptError
from penwright.model import Model
from penwright.options import GenerateKeywords, GenerateOptions
from penwright.prompts import as_prompts, checked_text
from penwright.records import Generation, Prompt
from penwright.specs import unknown
from penwright.style import surface
from penwright.style.options import Restyle
from penwright.style.rewriting import USUAL_ALPHA, Draft, rewrite
from penwright.style.scripts import written
from penwright.style.sentences import Sentence, is_fixed, sentences_of
from penwright.style.system import Styles

MOST_CHARACTERS = 100_000
_CHARACTERS_AT_ONCE = 16_384
_BEAMS_IN_STEP = 64
_IN_STYLE = 0.7
_NOT_FOR_STYLES = [
    name for name in GenerateKeywords.__annotations__ if name not in ("to", "seed", "batch_size", "trace")
]


class StyleModel:
    """`penwright.load` makes one from a run of `train style`."""

    kind = "style"

    def __init__(self, name: str, generator: Model, styles: Styles) -> None:
        self.name, self.generator, self.parts = name, generator, styles

    def __repr__(self) -> str:
        return f"StyleModel({self.name!r}, styles={self.styles!r}, method={self.parts.method!r})"

    @property
    def styles(self) -> list[str]:
        return [*self.parts.names]

    def restyle(self, texts: str | Iterable[str], to: str, **options: Any) -> list[Generation]:
        """Rewrite each text in the style `to`. The options are `Restyle`'s: alpha, beta and width.

        A result's `trace` has the text before and after, in pieces that keep their places.
        """
        return self.generate(texts, Restyle(**options), to=to)

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        strategy: str | AnyStrategy = "auto",
        **options: Unpack[GenerateKeywords],
    ) -> list[Generation]:
        return list(self.generate_lazily(prompts, strategy, **options))

    def generate_lazily(
        self,
        prompts: Prompt | Iterable[Prompt],
        strategy: str | AnyStrategy = "auto",
        **options: Unpack[GenerateKeywords],
    ) -> Iterator[Generation]:
        """Like `restyle`, but hands results over a batch at a time. Every text is checked at once."""
        return filter(None, self._steps(prompts, strategy, options, in_steps=False))

    def generate_in_steps(
        self, prompts: Prompt | Iterable[Prompt], strategy: str | AnyStrategy, **options: Unpack[GenerateKeywords]
    ) -> Iterator[Generation | None]:
        """The same, with a None after every few sentences, at which the caller may turn to other work or give up."""
        return self._steps(prompts, strategy, options, in_steps=True)

    def _steps(
        self,
        prompts: Prompt | Iterable[Prompt],
        strategy: str | AnyStrategy,
        options: GenerateKeywords,
        *,
        in_steps: bool,
    ) -> Iterator[Generation | None]:
        settings = GenerateOptions(**options)  # type: ignore[arg-type]
        settings.refuse(_NOT_FOR_STYLES, f"{self.name}, a style run")
        if not self.takes(chosen := parse_any_strategy(strategy)):
            raise OptionError(f"{chosen.spec} does not apply to {self.name}, a style run. Use auto or restyle.")
        asked = chosen if isinstance(chosen, Restyle) else Restyle()
        alpha = USUAL_ALPHA[self.parts.method] if asked.alpha is None else asked.alpha
        asked = Restyle(alpha=alpha, beta=asked.beta, width=asked.width)
        texts = as_prompts(prompts)
        targets = [self._style(name) for name in settings.for_each("to", len(texts))]
        checked = [(index, _checked(text, index, len(texts)), targets[index]) for index, text in enumerate(texts)]
        size = settings.batch_size
        some = batches(checked, lambda item: 1 if size else len(item[1]), size or _CHARACTERS_AT_ONCE)
        sentences = max(1, _BEAMS_IN_STEP // asked.width) if in_steps else sys.maxsize
        return (result for batch in some for result in self._restyle(batch, asked, sentences))

    def count_tokens(self, text: str) -> int:
        return len(self.parts.lexicon.spell(word for sentence in sentences_of(text) for word in sentence.words))

    def warm_up(self) -> None:
        self.generator.warm_up()

    def takes(self, strategy: AnyStrategy) -> bool:
        return isinstance(strategy, Restyle) or strategy == Auto()

    def _style(self, name: str | None) -> int:
        if name is None:
            raise OptionError(
                f"{self.name} is a style run. Name the style to write in with --to: {', '.join(self.styles)}."
            )
        if style_key(name) not in (names := [*map(style_key, self.styles)]):
            raise OptionError(unknown("style", name, self.styles))
        return names.index(style_key(name))

    def _restyle(
        self, batch: Sequence[tuple[int, str, int]], options: Restyle, at_once: int
    ) -> Iterator[Generation | None]:
        split = [[*sentences_of(text)] for _, text, _ in batch]
        chances = self._chances(split)
        drafts = collections.defaultdict[int, dict[tuple[int, int], Draft]](dict)
        for number, ((*_, target), sentences, own) in enumerate(zip(batch, split, chances, strict=True)):
            for place in _to_rewrite(own[:, target]):
                source = int(np.where(np.arange(own.shape[1]) == target, -1, own[place]).argmax())
                drafts[target][number, place] = Draft(sentences[place].words, self._kept(sentences[place]), source)
        found: dict[tuple[int, int], Sequence[str]] = {}
        for target, wanted in drafts.items():
            for some in batches(wanted, lambda _: 1, at_once):
                with inference():
                    new = rewrite(self.parts, self._write, [wanted[key] for key in some], target, options)
                found |= zip(some, new, strict=True)
                yield None
        for number, ((index, text, target), sentences) in enumerate(zip(batch, split, strict=True)):
            rewritten = [(one, found.get((number, place), one.words)) for place, one in enumerate(sentences)]
            found_in = self.styles[int(chances[number].sum(0).argmax())] if sentences else None
            yield self._result(
                index, text, rewritten, {"strategy": options.spec, "from": found_in, "to": self.styles[target]}
            )

    @inference()
    def _chances(self, texts: Sequence[Sequence[Sentence]]) -> list[np.ndarray]:
        """For each text, [sentences, styles]."""
        sentences, found = [one.words for text in texts for one in text], np.zeros((0, len(self.styles)))
        if sentences:
            found = self.parts.classifier(*self.parts.read(sentences)).softmax(1).cpu().numpy()
        return np.split(found, np.cumsum([*map(len, texts)])[:-1])

    def _kept(self, sentence: Sentence) -> list[bool]:
        known = self.parts.lexicon.numbers
        return [
            name or word not in known or is_fixed(word)
            for word, name in zip(sentence.words, sentence.names(self.parts.lexicon.forms), strict=True)
        ]

    def _write(
        self, sources: Sequence[Sequence[int]], limits: Sequence[int], width: int
    ) -> list[list[tuple[Sequence[int], float]]]:
        has_gaps, traits = self.parts.method == "gaps", self.generator.traits
        strategy = Beam(width=width, length_penalty=0) if has_gaps else Greedy()
        found: list[list[tuple[Sequence[int], float]]] = [[] for _ in sources]
        for limit in set(limits):
            some = [index for index, own in enumerate(limits) if own == limit]
            prompts = [[*sources[index], traits.end_tokens[0]] for index in some]
            results = self.generator.generate(prompts, strategy, samples=width, max_new_tokens=limit)
            for place, result in enumerate(results):
                if result.stop_reason == "end" or not has_gaps:
                    found[some[place // width]].append((written(result, traits), result.score or 0.0))
        return found

    def _result(
        self, index: int, text: str, rewritten: Sequence[tuple[Sentence, Sequence[str]]], own: dict[str, Any]
    ) -> Generation:
        lexicon = self.parts.lexicon
        trace = surface.pieces(text, rewritten, lexicon.spelling)
        fixed = {"method": self.parts.method, "chat": False, "answers": True, "seed": None, "sample": 0}
        return Generation(
            id=index,
            prompt=text,
            text="".join(trace[1]),
            tokens=lexicon.spell(word for _, words in rewritten for word in words),
            stop_reason="end",
            settings=self.generator.settings | own | fixed,
            trace=trace,
        )


def _to_rewrite(chances: np.ndarray) -> list[int]:
    """From each sentence's chance of the wanted style. Beside one whose style is plain, doubtful ones stay."""
    is_doubtful = abs(chances - 0.5) < _IN_STYLE - 0.5
    return [*map(int, np.flatnonzero(is_doubtful if is_doubtful.all() else ~is_doubtful & (chances < 0.5)))]


def _checked(text: Prompt, index: int, total: int) -> str:
    try:
        if not isinstance(text, str):
            raise InputError(f"A style run rewrites text, not {text!r:.60}.")
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"The text has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Split it.")
        return checked_text(text, MOST_CHARACTERS)
    except InputError as error:
        raise PromptError(str(error), index, total) from None
