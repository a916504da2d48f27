"""Records what transformers 4.55.4 generates, for the tests here. `make parity` runs it in the peers' environment."""

import json
from pathlib import Path

import torch
import transformers
from parity import calls

NEW_TOKENS = 40
CALLED_FAMILIES = ("gpt2", "llama", "t5", "bart")
STRATEGIES = {
    "greedy": {},
    "greedy:no_repeat_ngram=3": {"no_repeat_ngram_size": 3},
    "greedy:repetition_penalty=1.3": {"repetition_penalty": 1.3},
    "beam:width=4": {"num_beams": 4, "num_return_sequences": 4},
    "beam:width=5,length_penalty=0,no_repeat_ngram=2": {
        "num_beams": 5,
        "length_penalty": 0.0,
        "no_repeat_ngram_size": 2,
    },
    "beam:width=3,length_penalty=2,early_stopping=true,repetition_penalty=1.2": {
        "num_beams": 3,
        "length_penalty": 2.0,
        "early_stopping": True,
        "repetition_penalty": 1.2,
    },
    "diverse:width=6,groups=3,penalty=1": {
        "num_beams": 6,
        "num_beam_groups": 3,
        "diversity_penalty": 1.0,
        "num_return_sequences": 6,
    },
    "contrastive:k=8,alpha=0.6": {"top_k": 8, "penalty_alpha": 0.6},
    "contrastive:k=4,alpha=0.4,no_repeat_ngram=3": {"top_k": 4, "penalty_alpha": 0.4, "no_repeat_ngram_size": 3},
}
PROMPTS = {
    "openai-community/gpt2": ["The old lighthouse", "In 1994, after several years of quiet work, the two engineers"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["The old lighthouse", [{"role": "user", "content": "Name a fruit."}]],
    "google-t5/t5-small": [
        "translate English to German: Hello.",
        "summarize: The council met on Monday to discuss the new bridge, which has been delayed for three years. "
        "Members agreed to seek more money from the government, although several warned that costs would keep rising.",
    ],
}


@torch.no_grad()
def record(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    kind = transformers.AutoModelForSeq2SeqLM if "t5" in name else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, torch_dtype=torch.float32)
    end = model.generation_config.eos_token_id
    for prompt in PROMPTS[name]:
        ids = (
            tokenizer.encode(prompt)
            if isinstance(prompt, str)
            else tokenizer.apply_chat_template(prompt, add_generation_prompt=True)
        )
        inputs, start = torch.tensor([ids]), 1 if "t5" in name else len(ids)
        for spec, options in STRATEGIES.items():
            # A finished group's padding enters transformers' diversity penalty, so pad with a token that never occurs.
            padding = model.config.vocab_size - 2
            rows = model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                max_new_tokens=NEW_TOKENS,
                pad_token_id=padding,
                **options,
            )
            results = [row[start:] for row in rows.tolist()]
            tokens = [row[: row.index(end) + 1] if end in row else row for row in results]
            yield {"model": name, "prompt": prompt, "strategy": spec, "max_new_tokens": NEW_TOKENS, "tokens": tokens}


def record_calls(family):
    for name, arguments in calls.calls(family):
        yield {"family": family, "call": name, **calls.summary(calls.model_of(family).generate(**arguments))}


def write(name, cases):
    Path(__file__).with_name(name).write_text("".join(json.dumps(case) + "\n" for case in cases))


if __name__ == "__main__":
    assert transformers.__version__ == "4.55.4"
    write("calls-4.55.4.jsonl", [case for family in CALLED_FAMILIES for case in record_calls(family)])
    write("transformers-4.55.4.jsonl", [case for name in PROMPTS for case in record(name)])
