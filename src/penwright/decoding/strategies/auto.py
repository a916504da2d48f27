"""The default strategy."""

import dataclasses

from penwright.decoding.strategies.beam import Beam
from penwright.decoding.strategies.cont import Cont
from penwright.decoding.strategies.contrastive import Calibrated
from penwright.decoding.strategies.sampling import Sample
from penwright.decoding.strategy import Situation, Strategy, register
from penwright.specs import modifier


@register
class Auto(Strategy):
    """What serves the model and the job best, and does not loop. Repetition options given here take precedence."""

    name = "auto"

    ngram_prompt: bool | None = modifier(None)  # type: ignore[assignment]
    ngram_spare_words: bool | None = modifier(None)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        """Whether the options go together shows only once they have joined those of the chosen strategy."""

    def resolve(self, situation: Situation) -> Strategy:
        given = {
            field.name: value
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default
        }
        # Blocking that the caller asks for is meant to the letter.
        given.setdefault("ngram_spare_words", self.no_repeat_ngram is None)
        return dataclasses.replace(_choose(situation), **given).resolve(situation)


def _choose(situation: Situation) -> Strategy:
    # Where a character takes several tokens, so does every common word, and blocking must allow for that.
    scale = 4 if situation.splits_characters else 1
    if situation.alpha is not None:
        return Cont(width=max(Cont().width, situation.samples), no_repeat_ngram=8 * scale)
    if situation.encoder_decoder:
        return Beam(width=max(4, situation.samples), no_repeat_ngram=8 * scale)
    if situation.samples > 1:
        return Sample(top_p=0.95, no_repeat_ngram=20 * scale, ngram_prompt=False)
    if situation.chat:
        # A reply may rightly quote its prompt, or repeat a name or a line of code. Only a real loop is cut.
        return Calibrated(tolerance=0.7, min_p=0.1, no_repeat_ngram=20 * scale, ngram_prompt=False)
    end_p = 0 if situation.chosen_ends else 0.99
    return Calibrated(tolerance=0.7, min_p=0.1, end_p=end_p, no_repeat_ngram=4 * scale)
