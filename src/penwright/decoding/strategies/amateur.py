"""Contrastive decoding: an expert model against an amateur."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from penwright.decoding import scores
from penwright.decoding.strategies.beam import Beam, best_results
from penwright.decoding.strategy import MAX_WIDTH, register
from penwright.decoding.tree import Hypothesis, Tree
from penwright.engine.frontier import Floats
from penwright.errors import InputError, OptionError


@register
class Amateur(Beam):
    """Contrastive decoding (Li et al. 2023): beam search on

        log p_expert(v) - log p_amateur(v)

    over the tokens that the expert finds plausible. What a weak model likes, such as repetition, is thereby avoided.
    """

    name = "amateur"

    model: Any
    """The amateur: a name or folder, or a loaded model. It must have the expert's vocabulary."""
    width: Annotated[int, Field(ge=1, le=MAX_WIDTH)] = 5
    plausibility: Annotated[float, Field(gt=0, le=1)] = 0.1
    """A token must be at least this share as probable, to the expert, as the expert's best."""
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """Of the amateur alone."""
    whole_prompt: bool = False
    """By default the amateur sees only the prompt's last token, so that what follows from the prompt gains."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.model, str) or hasattr(self.model, "engine")):
            raise OptionError("model should be a name, a folder, or a model from penwright.load")

    async def search(self, tree: Tree, randoms: Sequence[np.random.Generator]) -> Sequence[Hypothesis]:
        amateur = tree.twin(tree.host.companion(self.model), tree.prompt if self.whole_prompt else tree.prompt[-1:])
        if (needed := len(amateur.prompt) + tree.rules.max_new_tokens) > amateur.host.window:
            raise InputError(f"The amateur's context window of {amateur.host.window:,} cannot hold {needed:,} tokens.")

        async def contrast(live: Sequence[Hypothesis], expert: Floats) -> None:
            expert[expert < expert.max(axis=1, keepdims=True) + math.log(self.plausibility)] = -np.inf
            weak = scores.log_softmax(await amateur.raw_logits(live) / np.float32(self.temperature))
            # Models of one family pad their output layers to different sizes.
            shared = min(expert.shape[1], weak.shape[1])
            expert[:, :shared] -= weak[:, :shared]
            expert[:, shared:] = -np.inf

        return best_results(await self._search(tree, contrast), len(randoms))
