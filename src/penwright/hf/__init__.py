"""Contrastive and diverse beam search for code that calls transformers' `generate`, as version 4.55.4 ran them."""

import warnings
from typing import Any

from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList, StopStringCriteria
from transformers.generation.configuration_utils import GenerationMode
from transformers.generation.utils import GENERATION_MODES_MAPPING

from penwright.errors import OptionError
from penwright.hf.contrastive import contrastive_search
from penwright.hf.diverse import diverse_search
from penwright.hf.request import Request, callers_arguments

__all__ = ["generate"]

_SEARCHES = {GenerationMode.CONTRASTIVE_SEARCH: contrastive_search, GenerationMode.GROUP_BEAM_SEARCH: diverse_search}
_STILL_IN_TRANSFORMERS = (
    GenerationMode.GREEDY_SEARCH,
    GenerationMode.SAMPLE,
    GenerationMode.BEAM_SEARCH,
    GenerationMode.BEAM_SAMPLE,
)


def generate(
    model: Any,
    input_ids: Tensor,
    logits_processor: LogitsProcessorList,
    stopping_criteria: StoppingCriteriaList,
    generation_config: GenerationConfig,
    inputs_tensor: Tensor,
    stop_strings: str | list[str] | None = None,
    **model_kwargs: Any,
) -> Any:
    """Pass this as `model.generate(..., custom_generate=penwright.hf.generate)`.

    Calls with `penalty_alpha` or `num_beam_groups` then run on penwright. Greedy search, sampling and plain beam search
    go on to transformers' own code.
    """
    # transformers reads this signature. Naming stop_strings keeps it from failing for want of the tokenizer it dropped.
    given = callers_arguments()
    streamer, mode = given.get("streamer"), generation_config.get_generation_mode(given.get("assistant_model"))
    if stop_strings is not None:
        if given.get("tokenizer") is None:
            raise OptionError(f"stop_strings={stop_strings!r} needs the tokenizer. Pass tokenizer= to generate too.")
        stop = StopStringCriteria(given["tokenizer"], stop_strings)
        stopping_criteria = StoppingCriteriaList([*stopping_criteria, stop])
    if streamer is not None and generation_config.num_beams != 1:
        raise OptionError(f"A streamer cannot follow num_beams={generation_config.num_beams}. Leave one of them out.")
    if given.get("synced_gpus"):
        raise OptionError("penwright does not keep the passes of several GPUs in step. Leave synced_gpus out.")
    if mode in _SEARCHES:
        prepared = (logits_processor, stopping_criteria, generation_config)
        return _SEARCHES[mode](Request(model, input_ids, inputs_tensor, *prepared, model_kwargs, given))
    if mode not in _STILL_IN_TRANSFORMERS:
        raise OptionError(
            f"These options ask for {mode.value.replace('_', ' ')}, which penwright does not run. "
            "Leave custom_generate out of this call."
        )
    if generation_config.penalty_alpha and mode != GenerationMode.GREEDY_SEARCH:
        warnings.warn(
            f"penalty_alpha has no effect on {mode.value.replace('_', ' ')}. For contrastive search, pass "
            "do_sample=False and num_beams=1: a checkpoint or a pipeline may have other defaults.",
            stacklevel=2,
        )
    if streamer is not None:
        model_kwargs["streamer"] = streamer
    decode = getattr(model, GENERATION_MODES_MAPPING[mode])
    return decode(input_ids, logits_processor, stopping_criteria, generation_config, **model_kwargs)
