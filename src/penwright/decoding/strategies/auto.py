"""The default strategy."""

import dataclasses

from penwright.decoding.strategies.beam import Beam
from penwright.decoding.strategies.contrastive import Calibrated
from penwright.decoding.strategies.sampling import Sample
from penwright.decoding.strategy import Situation, Strategy, register


@register
class Auto(Strategy):
    """What serves the model and the job best, and does not loop. Repetition options given here take precedence."""

    name = "auto"

    def resolve(self, situation: Situation) -> Strategy:
        given = {
            field.name: value
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default
        }
        return dataclasses.replace(_choose(situation), **given).resolve(situation)


def _choose(situation: Situation) -> Strategy:
    if situation.encoder_decoder:
        return Beam(width=max(4, situation.samples), no_repeat_ngram=4)
    if situation.samples > 1:
        return Sample(top_p=0.95)
    return Calibrated()
