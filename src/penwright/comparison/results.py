"""What a comparison found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from penwright.comparison.verdict import Verdict
from penwright.records import Generation, Prompt, Score

COMPARISON_FORMAT = 1
HUMAN = "human"


@dataclass(frozen=True, kw_only=True)
class System:
    """One model under one strategy, or the human text, which has neither."""

    name: str
    texts: Sequence[str] = field(repr=False)
    scores: Mapping[str, Score] = field(default_factory=dict, repr=False)
    generations: Sequence[Generation] = field(default=(), repr=False)
    answers: bool = False
    """The texts answer their prompts, in chat or from an encoder-decoder model, and do not continue them."""
    seconds: float | None = None
    """The time that decoding took, without loading, compiling or calibrating."""
    sweep: str = ""
    """Shared by the systems that one spec stands for. Outside a sweep it is the name."""
    varied: str = ""
    """What sets this system apart within its sweep, such as `alpha=0.4`."""

    @property
    def is_human(self) -> bool:
        return not self.generations

    @property
    def model(self) -> str | None:
        return self._setting("model")

    @property
    def strategy(self) -> str | None:
        """The spec that ran, with defaults and `auto` resolved."""
        return self._setting("strategy")

    @property
    def tokens_per_second(self) -> float | None:
        return sum(len(result.tokens) for result in self.generations) / self.seconds if self.seconds else None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "model": self.model,
            "strategy": self.strategy,
            "settings": self.generations[0].settings if self.generations else None,
            "scores": {metric: asdict(score) for metric, score in self.scores.items()},
            "seconds": self.seconds,
            "tokens_per_second": self.tokens_per_second,
            "texts": list(self.texts),
        }

    def _setting(self, name: str) -> str | None:
        return str(self.generations[0].settings[name]) if self.generations else None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    prompts: Sequence[Prompt] = field(repr=False)
    ids: Sequence[str | int] = field(repr=False)
    systems: Sequence[System]
    """The human text comes first, if there is one."""
    verdict: Verdict

    @property
    def metrics(self) -> list[str]:
        """Those that have a value for some system, in the order that they were asked for."""
        fullest_first = sorted(self.systems, key=lambda system: -len(system.scores))
        return list(dict.fromkeys(metric for system in fullest_first for metric in system.scores))

    def scores(self, metric: str) -> list[Score]:
        return [system.scores[metric] for system in self.systems if metric in system.scores]

    def to_json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "format": COMPARISON_FORMAT,
            "ids": list(self.ids),
            "prompts": list(self.prompts),
            "systems": [system.to_json() for system in self.systems],
            "verdict": asdict(self.verdict),
        }


def prompt_text(prompt: Prompt) -> str:
    """A prompt as a reader should see it."""
    if isinstance(prompt, str):
        return prompt
    return "\n".join(f"{turn['role']}: {turn['content']}" for turn in prompt if isinstance(turn, Mapping))
