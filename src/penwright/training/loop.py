"""The loop."""

import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from penwright.engine.backends import return_freed_memory
from penwright.engine.frontier import batches
from penwright.errors import TrainingError
from penwright.training.allocator import reusing_memory
from penwright.training.corpus import Corpus, Shuffle
from penwright.training.objective import Objective, Stage
from penwright.training.processes import Processes
from penwright.training.run import Run
from penwright.training.schedule import Schedule, State
from penwright.training.settings import Settings
from penwright.training.stepping import Stepper
from penwright.training.stopping import stop_requests
from penwright.training.watching import Watcher
from penwright.training.weights import Weights

_SAVE_SECONDS = 120
_WRITTEN_PER_SECOND = 150e6
_VALIDATION_SHARE = 0.007
"""Of the budget, for one validation."""
_SAMPLE_TOKENS = 1024
_FLOAT16_SCALE = 2.0**14


class Loop:
    def __init__(
        self,
        objective: Objective,
        corpora: tuple[Corpus, Corpus | None],
        settings: Settings,
        run: Run,
        processes: Processes,
        watcher: Watcher,
    ) -> None:
        """`settings` has every choice made."""
        self._objective, (self._data, self._valid), self._settings = objective, corpora, settings
        if objective.uses_alternatives:
            self._data, self._valid = self._data.with_alternatives(), self._valid and self._valid.with_alternatives()
        self._run, self._processes, self._watcher = run, processes, watcher
        self._batch_size = settings.batch_size or 1
        self._shuffle = Shuffle(len(self._data), self._batch_size, settings.seed)
        self._weights, self._stepper = Weights(objective, settings), Stepper(objective, processes, settings)
        size = sum(weight.nbytes for weight in objective.parameters())
        self._concluding_seconds = 60 * (settings.minutes or 0) * objective.concluding_share
        closing_seconds = 3 + size / _WRITTEN_PER_SECOND + self._concluding_seconds
        self._schedule = Schedule(settings, objective.stages, len(self._data), closing_seconds)
        self.state = State()

    def fit(self, started: float, on_save: Callable[[], None]) -> bool:
        """Train from the last checkpoint until the budget is spent, and publish the model. False if stopped sooner.

        `started` is when the command began, by `time.monotonic`.
        """
        self._resume()
        state, self._origin = self.state, started - self.state.seconds
        with reusing_memory() as trim_memory, stop_requests() as self._stop_requests:
            if not state.step:
                self._begin()
            next_save, is_save_due, stopping = self._tick()[0] + _SAVE_SECONDS, False, False
            while not (stopping or self._schedule.is_run_over(state)):
                began, _ = self._tick()
                row = self._differentiate()
                # Only now is it known that the last update did no harm.
                if is_save_due:
                    cost = self._save(on_save)
                    began, next_save = began + cost, state.seconds + max(_SAVE_SECONDS, 20 * cost)
                self._update(row, began)
                trim_memory()
                self._follow_up(row)
                now, stopping = self._tick()
                every = self._settings.save_every
                is_save_due = state.step % every == 0 if every else now >= next_save
            self._weights.forget_gradients()
            if not (is_over := self._schedule.is_run_over(state)):
                self._save(on_save)
                self._weights.adopt_kept()
            if not all(weight.detach().sum().isfinite() for weight in self._weights.live):
                raise self._diverged("The weights are")
            if is_over:
                self._processes.from_first(self._conclude)
            self._processes.from_first(lambda: self._run.publish(self._objective.export))
        return is_over

    def _resume(self) -> None:
        if found := self._run.restore(rewind_log=self._processes.is_first):
            self._weights.load(found[0])
            self.state = State(**found[1])
            self._watcher.say(f"resuming from step {self.state.step}")
        if self._settings.precision != "float16" or self.state.loss_scale == 1:
            self.state.loss_scale = _FLOAT16_SCALE if self._settings.precision == "float16" else 1.0

    def _begin(self) -> None:
        # The last stage's losses are the ones to compare with at the end, and the dearest to take.
        self.state.untrained = self._validate(self._objective.stages[-1])
        rows = Shuffle(len(self._data), 1, self._settings.seed)
        examples = (self._data[rows.batch(place)[0]] for place in range(len(self._data)))
        sample = next(batches(examples, lambda example: example.size, _SAMPLE_TOKENS))
        self._processes.from_first(lambda: self._objective.begin(sample))
        self._processes.copy_from_first(self._weights.live)
        self._weights = Weights(self._objective, self._settings)
        self._tick()
        self.state.stage_start = self._schedule.used(self.state)

    def _differentiate(self) -> dict[str, Any]:
        state, stage = self.state, self._objective.stages[self.state.stage].name
        batch = [self._data[row] for row in self._shuffle.batch(state.step)]
        while True:
            self._weights.forget_gradients()
            parts = self._stepper.measure(stage, batch, state.step, scale=state.loss_scale)
            if not math.isfinite(parts["loss"]):
                raise self._diverged("The loss is")
            self._processes.add_gradients(self._weights.live)
            if math.isfinite(norm := float(self._weights.gradient_norm()) / state.loss_scale):
                break
            if state.loss_scale <= 1:
                raise self._diverged("The gradient is")
            # float16 overflowed. Taking the same batch again loses no example.
            state.loss_scale /= 2
        own = {"rate": self._schedule.rate(state), "gradient_norm": norm, "tokens": sum(one.size for one in batch)}
        return {"step": state.step + 1, **parts, **own, "stage": stage}

    def _update(self, row: dict[str, Any], began: float) -> None:
        state, clip = self.state, self._settings.clip
        state.step, state.stage_step, state.tokens = state.step + 1, state.stage_step + 1, state.tokens + row["tokens"]
        excess = max(1.0, row["gradient_norm"] / clip) if clip else 1.0
        self._weights.update(row["rate"], excess * state.loss_scale, state.stage_step)
        if self._settings.precision == "float16" and state.step % 1000 == 0:
            state.loss_scale *= 2
        state.step_seconds += (self._tick()[0] - began - state.step_seconds) / min(state.stage_step, 10)

    def _follow_up(self, row: dict[str, Any]) -> None:
        """Validate if it is time, log the step, and move on if its stage is over."""
        state, schedule, stage = self.state, self._schedule, self._objective.stages[self.state.stage]
        is_over = schedule.is_stage_over(state)
        losses = self._validate(stage) if is_over or schedule.is_validation_due(state) else None
        if losses is not None:
            self._judge(losses)
            row |= {f"valid_{name}": value for name, value in losses.items()}
            is_over |= schedule.is_stage_over(state) or state.setbacks == (self._settings.patience or stage.patience)
        row["seconds"] = round(state.seconds, 2)
        if self._processes.is_first:
            if losses or is_over or state.step % self._settings.log_every == 0:
                self._run.append(row)
            self._watcher.step(row, schedule.done(state))
        if is_over:
            if state.kept is None:
                state.kept_step = state.step
            self._weights.start_stage()
            state.stage, state.stage_start = state.stage + 1, schedule.used(state)
            state.stage_step = state.validations = state.setbacks = 0
            state.kept = state.kept if schedule.is_run_over(state) else None

    def _judge(self, losses: Mapping[str, float]) -> None:
        state, part = self.state, self._objective.stages[self.state.stage].judged_by
        if not math.isfinite(losses["loss"]):
            raise self._diverged("The validation loss is")
        if part is None or state.kept is None or losses[part] < state.kept[part]:
            state.kept, state.kept_step, state.setbacks = dict(losses), state.step, 0
            if part is not None:
                self._weights.keep_as_best()
        else:
            state.setbacks += 1

    def _validate(self, stage: Stage) -> dict[str, float] | None:
        """Means over the same rows each time. The first validation settles how many the budget can afford."""
        state, settings, size = self.state, self._settings, self._batch_size
        began, _ = self._tick()
        if self._valid is None:
            return None
        affordable = max(32, int(4 * _VALIDATION_SHARE * settings.steps * size)) if settings.steps else None
        chosen = state.valid_rows or settings.valid_rows or affordable
        rows, deadline = (
            min(chosen or len(self._valid), len(self._valid)),
            60 * _VALIDATION_SHARE * (settings.minutes or 0),
        )
        sums, labels = defaultdict[str, float](float), 0
        with self._weights.averaged():
            for first in range(0, rows, size):
                state.valid_rows = min(first + size, rows)
                batch = [self._valid[row] for row in range(first, state.valid_rows)]
                labels += (weight := sum(len(example.labels) for example in batch))
                for name, value in self._stepper.measure(stage.name, batch, first, scale=None).items():
                    sums[name] += weight * value
                if not chosen and self._tick()[0] > began + deadline:
                    break
        state.valid_seconds = self._tick()[0] - began
        return {name: total / labels for name, total in sums.items()}

    def _conclude(self) -> None:
        deadline = time.monotonic() + (self._concluding_seconds or math.inf)
        if remark := self._objective.eval().conclude(self._valid, lambda: time.monotonic() > deadline):
            self._watcher.say(remark)

    def _save(self, on_save: Callable[[], None]) -> float:
        """Returns the seconds that it took."""

        def write() -> None:
            self._run.save(self._weights.tensors(), dataclasses.asdict(self.state))
            on_save()

        began, _ = self._tick()
        self._processes.from_first(write)
        # Gaps between tensors of ever new sizes would otherwise pile up.
        return_freed_memory()
        return self._tick()[0] - began

    def _tick(self) -> tuple[float, bool]:
        """The run's seconds and whether it is to stop, on which all processes must agree."""
        seconds, stops = zip(
            *self._processes.gather((time.monotonic() - self._origin, bool(self._stop_requests))), strict=True
        )
        self.state.seconds = max(seconds)
        return self.state.seconds, any(stops)

    def _diverged(self, subject: str) -> TrainingError:
        return TrainingError(
            f"{subject} not finite (NaN or infinity) after {self.state.step} steps, so training has stopped; "
            f"any earlier checkpoint is intact. Try a --learning-rate below {self._settings.learning_rate:g} with "
            "another --out, or resume with --precision float32."
        )
