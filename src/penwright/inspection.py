"""`penwright.inspect`: how alike a model's hidden states are, which decides whether contrastive search works."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from transformers import PreTrainedModel

from penwright.decoding.scores import standardised, unit_rows
from penwright.decoding.strategy import Strategy, parse_strategy
from penwright.engine.checkpoint import NOT_A_GENERATOR, Checkpoint, is_diffusion
from penwright.engine.frontier import Floats
from penwright.engine.layers import Layers, has_layers
from penwright.errors import InputError, ModelError, PromptError
from penwright.loading import AnyModel, load_generator
from penwright.model import Model
from penwright.objectives.candidate_map import CandidateMap, candidate_map
from penwright.prompts import as_prompts
from penwright.records import Prompt

INSPECTION_FORMAT = 1
MAX_TOKENS = 256
"""Of each text, as in the published measurements."""
MAP_PROMPT_TOKENS, MAP_NEW_TOKENS = 32, 48
FAILS_BELOW, WORKS_FROM = 0.3, 0.6
"""Su and Collier saw contrastive search loop at an isotropy of 0.10 and 0.25, and work from 0.66."""

DEFAULT_STRATEGIES = ("contrastive", "calibrated")
DEFAULT_TEXTS = (
    "The lighthouse stands on a rock two miles from the harbour, and for most of the last century three keepers "
    "took turns to live there. Supplies came by boat once a fortnight, weather permitting. When the lamp was "
    "automated, the last of them moved inland, bought a small farm, and never spoke of the sea again.",
    "A committee of the city council voted on Monday to extend the tram line to the airport, ending a dispute that "
    "had lasted six years. Work is due to begin in the spring. Shopkeepers along the route fear that the digging "
    "will keep customers away, and have asked for their rates to be lowered until it is finished.",
    "Bees tell one another where to find food by dancing. The angle of the dance gives the direction of the flowers "
    "relative to the sun, while its duration gives the distance. Other workers follow the dancer in the darkness of "
    "the hive, then fly out to check the report for themselves.",
    '"You never told me you had a brother," Mara said, putting down the photograph. Her grandfather kept peeling '
    'the apple. "You never asked," he answered at last. "He left before the war, and we got one letter from him. '
    'I can show it to you, if I remember where your grandmother hid it."',
)
"""None is among the passages that calibration is measured on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class HeatMap:
    """The cosine between the last-layer states of every two tokens of a prompt and its continuation."""

    strategy: str
    prompt: str
    text: str
    prompt_tokens: int
    """How many rows belong to the prompt. A decoder that has an encoder sees only its start token."""
    raw: Floats = field(repr=False)
    calibrated: Floats = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Inspection:
    model: str
    encoder_decoder: bool
    self_similarity: Sequence[float]
    """The mean cosine between two different tokens of a text, from the first layer to the last."""
    calibrated_self_similarity: float
    """That of the last layer, once each dimension is standardised as the `calibrated` strategy does."""
    texts: int
    tokens: int
    heat_maps: Sequence[HeatMap] = field(repr=False)
    candidates: CandidateMap | None = field(default=None, repr=False)
    """For the first text, if it has references and the model a similarity head."""

    @property
    def isotropy(self) -> float:
        return 1 - self.self_similarity[-1]

    @property
    def calibrated_isotropy(self) -> float:
        return 1 - self.calibrated_self_similarity

    @property
    def verdict(self) -> str:
        found = f"on this model: its isotropy is {self.isotropy:.2f}"
        instead = f"the calibrated strategy, under which it is {self.calibrated_isotropy:.2f}"
        if self.isotropy < FAILS_BELOW:
            return f"Plain contrastive search will not work {found}, too low to tell tokens apart, so use {instead}."
        if self.isotropy < WORKS_FROM:
            return f"Plain contrastive search may work only in part {found}, so compare it with {instead}."
        return f"Plain contrastive search should work {found}, high enough to tell a repeated token from a new one."

    def to_json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        names = "model self_similarity isotropy calibrated_self_similarity calibrated_isotropy texts tokens verdict"
        found = {"format": INSPECTION_FORMAT} | {name: getattr(self, name) for name in names.split()}
        return found | ({"candidates": [one._asdict() for one in self.candidates.texts]} if self.candidates else {})


def inspect(
    model: AnyModel | PreTrainedModel | str | os.PathLike[str],
    texts: Prompt | Iterable[Prompt] = DEFAULT_TEXTS,
    *,
    strategies: Iterable[str | Strategy] = DEFAULT_STRATEGIES,
    references: Sequence[Sequence[str] | str] = (),
    **loading: Any,
) -> Inspection:
    """Measure self-similarity (Su et al. 2022) over all pairs of tokens within each text.

    Each strategy continues the opening of the first text, for a heat map. `model` and `loading` are as for `load`.
    A decoder that has an encoder is measured while it copies the text. With `references` for each text, a model that
    has a similarity head also gets a map of the first text's candidates.
    """
    strategies = [parse_strategy(spec) for spec in ([strategies] if isinstance(strategies, str) else strategies)]
    if not isinstance(model, Model) or not has_layers(model.engine):
        model = _with_layers(model.name if isinstance(model, AnyModel) else model, loading)
    encoded = _encode(model, texts := as_prompts(texts))
    wanted = [[one] if isinstance(one, str) else one for one in references]
    if wanted and len(wanted) != len(texts):
        raise InputError(f"There are {len(texts)} texts but references for {len(wanted)}. Give a list for each text.")
    layers, start = Layers(model.engine), model.traits.start_token
    totals, pairs = [], 0
    for tokens in encoded:
        states = layers.states(tokens) if start is None else layers.states([start, *tokens[:-1]], tokens)
        totals.append([_summed_cosines(layer) for layer in (*states, standardised(states[-1], model.calibration()))])
        pairs += len(tokens) * (len(tokens) - 1)
    *by_layer, calibrated = (np.sum(totals, axis=0) / pairs).tolist()
    return Inspection(
        model=model.name,
        encoder_decoder=start is not None,
        self_similarity=by_layer,
        calibrated_self_similarity=calibrated,
        texts=len(encoded),
        tokens=sum(map(len, encoded)),
        heat_maps=[_heat_map(model, layers, encoded[0], strategy) for strategy in strategies],
        candidates=candidate_map(model, texts[0], wanted) if model.projection and wanted and wanted[0] else None,
    )


def _with_layers(name: PreTrainedModel | str | os.PathLike[str], loading: dict[str, Any]) -> Model:
    if isinstance(name, str | os.PathLike):
        # A diffusion run would complain of the back end, which the caller never asked for.
        path = os.path.expanduser(name)  # noqa: PTH111 - or a Hub name
        if is_diffusion(Checkpoint(path, loading.get("revision"), loading.get("trust_remote_code", False)).config()):
            raise ModelError(f"{path} {NOT_A_GENERATOR}")
    # This back end runs the transformers model itself, so the weights are held once.
    return load_generator(name, **loading | {"backend": "copying"})


def _encode(model: Model, texts: Sequence[Prompt]) -> list[Sequence[int]]:
    encoded: list[Sequence[int]] = []
    for index, text in enumerate(texts):
        try:
            encoded.append(model.prompts.encode(text, chat=False).tokens[: min(MAX_TOKENS, model.traits.window)])
        except InputError as error:
            raise PromptError(str(error), index, len(texts)) from None
    if usable := [tokens for tokens in encoded if len(tokens) > 1]:
        return usable
    raise InputError("Self-similarity compares the tokens of a text, and no text has two. Give longer texts.")


def _heat_map(model: Model, layers: Layers, tokens: Sequence[int], strategy: Strategy) -> HeatMap:
    start, half = model.traits.start_token, model.traits.window // 2
    prompt = list(tokens[: min(MAP_PROMPT_TOKENS, half)] if start is None else tokens)
    [result] = model.generate([prompt], strategy, max_new_tokens=min(MAP_NEW_TOKENS, half), seed=0)
    context, source = (prompt, None) if start is None else ([start], prompt)
    states = layers.states([*context, *result.tokens], source)[-1]
    raw, calibrated = unit_rows(states), unit_rows(standardised(states, model.calibration()))
    return HeatMap(
        strategy=result.settings["strategy"],
        prompt=model.detokenizer.decode(tuple(prompt)),
        text=result.text,
        prompt_tokens=len(context),
        raw=raw @ raw.T,
        calibrated=calibrated @ calibrated.T,
    )


def _summed_cosines(states: Floats) -> float:
    """Over ordered pairs of different rows: the square of the unit rows' sum, less each row's own square."""
    units = unit_rows(states).astype(np.float64)
    return float(np.square(units.sum(axis=0)).sum() - np.square(units).sum())
