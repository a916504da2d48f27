"""What a run says about itself before it starts, and after."""

import itertools

from penwright.training.corpus import Corpus
from penwright.training.framing import Tally
from penwright.training.objective import Objective
from penwright.training.schedule import State
from penwright.training.settings import Settings


def describe(name: str, settings: Settings, tally: Tally, data: Corpus, valid: Corpus | None) -> str:
    kinds = " and ".join(kind for kind in ("documents", "pairs", "dialogues", "captions") if getattr(tally, kind))
    return (
        f"{name} on {len(data):,} examples from {kinds}, with {f'{len(valid):,}' if valid else 'none'} to validate on: "
        f"batches of {settings.batch_size}, rate {settings.learning_rate:g}, {settings.precision} on {settings.device}"
    )


def doubts(settings: Settings, objective: Objective, tally: Tally, *, has_valid: bool) -> list[str]:
    """The options that can have no effect on this data."""
    validating = (settings.validate_every, settings.valid_rows, settings.patience, objective.stages[-1].patience)
    found = {
        "There is nothing to validate on, so the options for validating and stopping early do nothing. "
        "Give --valid or --hold-out.": any(validating) and not has_valid,
        "--replies-only does nothing, as there are no dialogues.": settings.replies_only and not tally.dialogues,
        "--no-end-token does nothing, as there are no documents.": not (settings.end_token or tally.documents),
        "--truncate does nothing, as pairs are always cut.": settings.truncate
        and not (tally.documents or tally.dialogues),
        "A batch of one has no other examples to contrast with.": settings.batch_size == 1
        and objective.least_batch > Objective.least_batch,
    }
    return list(itertools.compress(found, found.values()))


def harm(settings: Settings, state: State) -> str | None:
    if not (state.kept and state.untrained and state.kept["loss"] > state.untrained["loss"]):
        return None
    return (
        f"Training raised the validation loss from {state.untrained['loss']:.3f} to {state.kept['loss']:.3f}. "
        f"Try a --learning-rate below {settings.learning_rate:g}."
    )
