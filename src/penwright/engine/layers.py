"""Every layer's hidden states, from a plain forward pass. Decoding keeps only the last layer's."""

from collections.abc import Sequence

import torch

from penwright.engine.backends import Engine
from penwright.engine.eager import to_floats
from penwright.engine.frontier import Floats
from penwright.engine.inference import inference
from penwright.engine.rowwise import shadow


def has_layers(engine: Engine) -> bool:
    """The compiled back end lets go of the transformers model once it has packed the weights."""
    return engine.stock is not None


class Layers:
    def __init__(self, engine: Engine) -> None:
        self._model = shadow(engine.stock)

    @inference()
    def states(self, tokens: Sequence[int], source: Sequence[int] | None = None) -> list[Floats]:
        """[tokens, width] after each layer; given a `source`, after each of the decoder's.

        The last are the states that contrastive search compares, with the final normalisation applied.
        """
        given = {"input_ids": tokens} if source is None else {"input_ids": source, "decoder_input_ids": tokens}
        inputs = {name: torch.tensor([ids], device=self._model.device) for name, ids in given.items()}
        output = self._model(**inputs, use_cache=False, output_hidden_states=True, return_dict=True)
        _embeddings, *layers = output.hidden_states if source is None else output.decoder_hidden_states
        return [to_floats(layer[0]) for layer in layers]
