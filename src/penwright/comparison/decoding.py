"""Has each model of a comparison write its texts, against the clock."""

import gc
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from penwright.comparison.results import System
from penwright.comparison.settings import Setting
from penwright.errors import OptionError
from penwright.options import FOR_EACH_PROMPT, GAP, GenerateKeywords, GenerateOptions
from penwright.records import Generation, Prompt

if TYPE_CHECKING:
    from penwright.loading import AnyModel

type ModelOrName = AnyModel | str | os.PathLike[str]
type Loader = Callable[[str], AnyModel]
type Progress = Callable[[Iterable[Generation], int, str], Iterable[Generation]]

_TRACED = 3
"""A diffusion run keeps the drafts of this many texts, for the report."""


@dataclass
class Decoding:
    """The prompts and settings that all models share."""

    prompts: Sequence[Prompt]
    settings: Sequence[Setting]
    options: GenerateKeywords
    load: Loader | None
    progress: Progress
    must_infill: bool
    taken: set[str] = field(default_factory=set)
    """The settings that some model has rehearsed."""
    has_infilled: bool = False

    def open(self, source: ModelOrName) -> AnyModel:
        from penwright.loading import load

        gc.collect()  # A model's weights hang on reference cycles, so dropping it does not free them.
        return (self.load or load)(os.fspath(source)) if isinstance(source, str | os.PathLike) else source

    def rehearse(self, model: AnyModel) -> Generation:
        """Meet every mistake and every one-time cost, such as calibration, before the clock starts."""
        if self.must_infill and model.kind != "diffusion":
            raise OptionError(f"infill does not apply to {model.name}, which is not a diffusion run.")
        # A model that takes none of the strategies is left to say why.
        for setting in (settings := self._settings_of(model) or self.settings):
            model.generate_lazily(self.prompts, setting.strategy, **self.options)
            self.taken.add(setting.name)
        model.warm_up()
        brief = GenerateKeywords(max_new_tokens=1, chat=self.options.get("chat", False))
        for setting in settings:
            [trial] = model.generate(
                self.prompts[:1], setting.strategy, **brief if model.kind == "generator" else self._first(1)
            )
        self.has_infilled |= model.kind == "diffusion" and any(GAP.search(str(prompt)) for prompt in self.prompts)
        return trial

    def decode(self, model: AnyModel, label: str) -> list[System]:
        systems = []
        for name, strategy, sweep, varied in self._settings_of(model):
            results = model.generate_lazily(self.prompts, strategy, **self.options)
            start = time.perf_counter()
            generations = list(self.progress(results, len(self.prompts), label + name))
            seconds = time.perf_counter() - start
            if model.kind == "diffusion":
                traced = model.generate(self.prompts[:_TRACED], strategy, **self._first(_TRACED) | {"trace": True})
                generations[:_TRACED] = traced
            systems.append(
                System(
                    seconds=seconds,
                    name=label + name,
                    texts=[generation.text for generation in generations],
                    generations=generations,
                    answers=all(generation.settings["answers"] for generation in generations),
                    sweep=label + sweep,
                    varied=varied,
                )
            )
        return systems

    def _settings_of(self, model: AnyModel) -> list[Setting]:
        return [setting for setting in self.settings if model.takes(setting.strategy)]

    def _first(self, count: int) -> GenerateKeywords:
        """The options for the first few prompts."""
        checked = GenerateOptions(**self.options)  # type: ignore[arg-type]
        own = {name: each[:count] for name in FOR_EACH_PROMPT if isinstance(each := getattr(checked, name), tuple)}
        return self.options | cast(GenerateKeywords, own)
