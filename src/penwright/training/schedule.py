"""How a budget of steps or of seconds is spent: stages, the learning rate, and when to validate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from penwright.training.objective import Stage
from penwright.training.settings import Settings

_VALIDATIONS = 10


@dataclass
class State:
    """Where a run stands. With the weights, this is all that resuming needs."""

    step: int = 0
    seconds: float = 0.0
    tokens: int = 0
    step_seconds: float = 0.0
    """What a step takes of late."""
    loss_scale: float = 1.0

    stage: int = 0
    stage_start: float = 0.0
    """In the budget's unit."""
    stage_step: int = 0
    validations: int = 0
    """How many of the stage's evenly spaced validations are past."""

    valid_rows: int = 0
    valid_seconds: float = 0.0
    untrained: dict[str, float] | None = None
    """The validation losses before the first step."""
    kept: dict[str, float] | None = None
    """Those of the weights that the stage would keep now."""
    kept_step: int = 0
    setbacks: int = 0
    """Validations since then."""


@dataclass(frozen=True)
class Schedule:
    settings: Settings
    """With `steps` or `minutes`, `batch_size` and `learning_rate` decided."""
    stages: Sequence[Stage]
    rows: int
    closing_seconds: float
    """What it takes to write the model and exit."""

    def used(self, state: State) -> float:
        return state.step if self.settings.steps else state.seconds

    def done(self, state: State) -> float:
        """The share of the whole budget."""
        return min(1.0, self.used(state) / (self.settings.steps or self._seconds))

    def rate(self, state: State) -> float:
        """The learning rate of the next update."""
        settings, length, one = self.settings, self._length(state), self._one_step(state)
        before = (self.used(state) - state.stage_start) / length
        # No step has been timed before the first.
        rising = (before + (one / length or 1e-3)) / settings.warmup if settings.warmup else 1.0
        left = min(1.0, max(0.0, 1 - before) / (1 - settings.warmup))
        falling = {"linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2, "constant": 1.0}[settings.decay]
        return (settings.learning_rate or 0.0) * self.stages[state.stage].rate * min(rising, falling)

    def is_stage_over(self, state: State) -> bool:
        return self.used(state) + self._one_step(state) > state.stage_start + self._length(state)

    def is_run_over(self, state: State) -> bool:
        return state.stage == len(self.stages) or state.step == self.settings.steps

    def is_validation_due(self, state: State) -> bool:
        """Ten times a stage, and after epochs 1, 2, 4 and so on: a small corpus may overfit long before the first."""
        if every := self.settings.validate_every:
            return state.stage_step % every == 0
        length, batch = self._length(state), self.settings.batch_size or 1
        count = max(1, min(_VALIDATIONS, length // 10)) if self.settings.steps else _VALIDATIONS
        past, state.validations = state.validations, int(count * (self.used(state) - state.stage_start) / length)
        before, now = (steps * batch // self.rows for steps in (state.stage_step - 1, state.stage_step))
        return state.validations > past or now.bit_length() > before.bit_length()

    @property
    def _seconds(self) -> float:
        return 60 * (self.settings.minutes or 0)

    def _one_step(self, state: State) -> float:
        return 1 if self.settings.steps else state.step_seconds

    def _length(self, state: State) -> float:
        share = self.stages[state.stage].share / sum(stage.share for stage in self.stages[state.stage :])
        if steps := self.settings.steps:
            left, later = steps - state.stage_start, len(self.stages) - state.stage - 1
            return max(1, min(round(share * left), left - later))
        # The last step and validation may both take longer than those before.
        reserve = self.closing_seconds + 1.5 * state.valid_seconds + state.step_seconds
        return max(1e-3, share * (self._seconds - reserve - state.stage_start))
