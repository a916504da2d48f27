"""Calls of transformers' `generate` on tiny models. They run as they stand on both 4.55.4 and the current version."""

import functools

import torch
import transformers
from tiny_models import END, FAMILIES, PAD, START, VOCABULARY, build_tokenizer

TOKENIZER = build_tokenizer()
PROMPTS = ["The old lighthouse", "Hi", "one two three four five six"]
CONTRASTIVE = {"penalty_alpha": 0.6, "top_k": 4}
GROUPS = {"num_beams": 6, "num_beam_groups": 3, "diversity_penalty": 0.8, "num_return_sequences": 6}
LIKELY_END = {"sequence_bias": [[[END], 3.0]]}
SCORED = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


def new_model(family):
    """Each weight is drawn from its own name, since the two versions build a model in different orders."""
    kind, options = FAMILIES[family]
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": START}
    config = transformers.AutoConfig.for_model(kind, **tokens | options)
    builder = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model = builder.from_config(config, attn_implementation="eager").eval()
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(sum(name.encode())))
        is_scale = weight.dim() == 1 and name.endswith("weight")
        weight.data = noise * 1.6 / weight.shape[-1] ** 0.5 if weight.dim() > 1 else noise * 0.1 + is_scale
    return model


model_of = functools.cache(new_model)


def batch(model, prompts=PROMPTS, side=None):
    side = side or ("right" if model.config.is_encoder_decoder else "left")
    options = {"padding": True, "padding_side": side, "return_token_type_ids": False}
    return dict(TOKENIZER(prompts, return_tensors="pt", **options))


class Rotating(transformers.LogitsProcessor):
    """Depends on the row's place in the batch, and on how often it has been called."""

    calls = 0

    def __call__(self, input_ids, scores):
        self.calls += 1
        favoured = (torch.arange(len(scores)) * 7 + self.calls + input_ids[:, 0]) % 200 + 10
        return scores + 4 * torch.nn.functional.one_hot(favoured, scores.shape[1])


class AfterOwnLength(transformers.StoppingCriteria):
    def __init__(self, start):
        self.start = start

    def __call__(self, input_ids, scores, **kwargs):
        return input_ids.shape[1] - self.start >= 3 + torch.arange(len(input_ids)) % 3 * 2


def variants(model):
    """Options that go with both searches. None takes one away."""
    seq2seq = model.config.is_encoder_decoder
    start = 1 if seq2seq else batch(model)["input_ids"].shape[1]
    yield "plain", {}
    yield "ends", LIKELY_END | SCORED
    yield "pad is end", LIKELY_END | {"pad_token_id": END}
    yield "several ends", {"eos_token_id": list(range(200, 230)), "pad_token_id": 7}
    yield "min_new_tokens", {"sequence_bias": [[[END], 9.0]], "min_new_tokens": 5}
    yield "repetition", {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2, "sequence_bias": {(PAD,): 4.0}}
    yield "bad words", {"bad_words_ids": [[token] for token in range(3, 120)], "encoder_no_repeat_ngram_size": 1}
    yield "stop strings", {"stop_strings": list("abcdefghijklmnopqrstuvwxyz"), "tokenizer": TOKENIZER}
    yield (
        "allowed tokens",
        {"prefix_allowed_tokens_fn": lambda prompt, _: list(range(30 * prompt + 9, 30 * prompt + 40))},
    )
    yield "own processor", {"logits_processor": transformers.LogitsProcessorList([Rotating()])}
    yield "own criterion", {"stopping_criteria": transformers.StoppingCriteriaList([AfterOwnLength(start)])}
    yield "no mask", {"attention_mask": None}
    yield "default length", {"max_new_tokens": None}
    if seq2seq:
        yield "decoder prefix", {"decoder_input_ids": torch.tensor([[9, 8], [70, 71], [5, 5]])}
        yield "start token", {"decoder_start_token_id": 44}


def calls(family):
    """Names, and arguments for `generate`."""
    model = model_of(family)

    def arguments(*layers):
        merged = functools.reduce(dict.__or__, layers, batch(model) | {"max_new_tokens": 12})
        return {name: value for name, value in merged.items() if value is not None}

    for search, options in {"contrastive": CONTRASTIVE, "groups": GROUPS}.items():
        for name, variant in variants(model):
            yield f"{search}, {name}", arguments(options, variant)
    yield "groups, early stopping", arguments(GROUPS, LIKELY_END, {"early_stopping": True, "max_new_tokens": 5})
    yield "groups, length penalty", arguments(GROUPS, LIKELY_END, {"length_penalty": 0.0, "num_return_sequences": 2})
    yield "groups, of one beam", arguments(GROUPS, LIKELY_END, {"num_beam_groups": 6, "pad_token_id": END})
    yield "groups, forced tokens", arguments(GROUPS, {"forced_bos_token_id": 9, "forced_eos_token_id": END})
    if family == "t5":
        yield "contrastive, left padding", arguments(CONTRASTIVE, batch(model, side="left"))


def summary(output):
    """What is compared. Scores are, only for texts that are not over: for the rest version 4 scored their padding."""
    if torch.is_tensor(output):
        return {"sequences": output.tolist()}
    steps = len(output.scores)
    if "sequences_scores" in output:
        going = torch.zeros(len(output.scores[0]), steps, dtype=torch.bool)
        going[:, :2] = True
    else:
        ends = output.sequences[:, -steps:] == END
        going = ends.cumsum(1) == ends
    numbers = [torch.stack(rows, dim=1).amax(2)[going] for rows in (output.scores, output.logits)]
    numbers += [output.get("sequences_scores", torch.empty(0))]
    return {
        "sequences": output.sequences.tolist(),
        "kind": type(output).__name__,
        "steps": steps,
        "numbers": [round(number, 4) for number in torch.cat(numbers).tolist()],
    }
