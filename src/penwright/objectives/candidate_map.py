"""Where a source's candidates lie for a trained similarity head: figure 4 of An et al. 2022."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penwright.decoding.similarity import Frame
from penwright.model import Model
from penwright.objectives.candidates import room_for_samples, sampler
from penwright.objectives.oracles import overlap
from penwright.records import Prompt

_OWN, _FROM_BATCH, _REFERENCES = 12, 8, 4


class Candidate(NamedTuple):
    kind: str
    text: str
    score: float
    """The overlap oracle's."""
    cosine: float
    """With the source."""
    x: float
    y: float
    """The first two principal components of the vectors."""


class CandidateMap(NamedTuple):
    source: str
    place: tuple[float, float]
    texts: Sequence[Candidate]
    """The most similar first."""


def candidate_map(model: Model, source: Prompt, references: Sequence[Sequence[str]]) -> CandidateMap:
    """The first of `references` are the source's own, and the others stand for a batch."""
    frame = Frame(model.tokenizer, model.traits)
    wanted = [frame.content_of_text(text) for text in references[0]]
    room = room_for_samples(wanted, model.traits.window)
    written = model.generate([source], sampler(_OWN), samples=_OWN, max_new_tokens=room)
    kinds: dict[str, str] = {}
    for kind, texts in {
        "reference": references[0][:_REFERENCES],
        "own sample": [result.text for result in written],
        "from the batch": [others[0] for others in references[1 : 1 + _FROM_BATCH] if others],
    }.items():
        kinds |= {text.strip(): kind for text in texts if text.strip() not in kinds}
    [scores] = overlap([[frame.content_of_text(text) for text in kinds]], [wanted])
    anchor, vectors = model.embed(source, list(kinds))
    centred = (together := np.vstack([anchor, vectors])) - together.mean(axis=0)
    place, *places = (centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T).tolist()
    columns = zip(kinds.values(), kinds, scores.tolist(), (vectors @ anchor).tolist(), strict=True)
    found = [Candidate(*cells, *point) for cells, point in zip(columns, places, strict=True)]
    return CandidateMap(str(source), (place[0], place[1]), sorted(found, key=lambda one: -one.cosine))
