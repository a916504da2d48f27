"""Decoding speed on a CUDA GPU, beside the `generate` of the installed transformers on the same weights.

The models have their real shapes and random weights. Every text gets a fixed length, so the weights decide no work.
"""

import functools
import time
from dataclasses import dataclass

import harness
import texts
import torch
import transformers

import penwright as pw

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "google-t5/t5-small")
PROMPT_TOKENS = 32


@dataclass(frozen=True)
class Work:
    label: str
    spec: str
    peer_options: dict | None
    """None where transformers lacks the strategy."""
    prompts: int = 1
    new_tokens: int = 128


WORK = (
    Work("greedy", "greedy", {}),
    Work("beam 10", "beam:width=10", {"num_beams": 10}),
    Work("nucleus 0.95, 32 prompts", "sample:top_p=0.95", {"do_sample": True, "top_p": 0.95, "top_k": 0}, prompts=32),
    Work("contrastive, k 8", "contrastive:k=8,alpha=0.6", None),
)


def random_model(name, device, precision):
    config = transformers.AutoConfig.from_pretrained(name)
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    with torch.device(device):
        return kind.from_config(config, dtype=getattr(torch, precision)).eval()


def ours(model, work, prompts):
    results = model.generate(prompts, work.spec, min_new_tokens=work.new_tokens, max_new_tokens=work.new_tokens)
    return [result.tokens for result in results]


def theirs(stock, work, prompts):
    ids = torch.tensor(prompts, device=stock.device)
    lengths = {"min_new_tokens": work.new_tokens, "max_new_tokens": work.new_tokens}
    written = stock.generate(ids, attention_mask=torch.ones_like(ids), **lengths, **work.peer_options)
    return written[:, -work.new_tokens :].tolist()


def race(work, stock, tokenizer, prompts, options):
    load = functools.partial(pw.load, stock, tokenizer, precision=options.precision)
    decoders = {"ours": functools.partial(ours, load(backend="graphed"))}
    if work.peer_options is not None:
        decoders["theirs"] = functools.partial(theirs, stock)
    written = {}

    def speed(name):
        start = time.perf_counter()
        written[name] = decoders[name](work, prompts)
        return sum(map(len, written[name])) / (time.perf_counter() - start)

    first = {name: speed(name) for name in reversed(decoders)}["ours"]
    speeds = harness.medians({name: functools.partial(speed, name) for name in decoders}, options.turns)
    decoders["eager"] = functools.partial(ours, load(backend="eager"))
    own = [f"{value:.0f}" for value in (speeds["ours"], first, speed("eager"))]
    if work.peer_options is None:
        return *own, "-", "-", "-"
    same = sum(a == b for a, b in zip(written["ours"], written["theirs"], strict=True))
    agreement = "-" if work.peer_options.get("do_sample") else f"{same} of {len(prompts)}"
    return *own, f"{speeds['theirs']:.0f}", f"**{speeds['ours'] / speeds['theirs']:.1f}x**", agreement


def rows(options):
    for name in MODELS:
        if chosen := [work for work in WORK if options.only in f"{work.label} {name}"]:
            stock = random_model(name, options.device, options.precision)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        for work in chosen:
            tokens = texts.prose(options.data, name, work.prompts * PROMPT_TOKENS)
            prompts = [tokens[start : start + PROMPT_TOKENS] for start in range(0, len(tokens), PROMPT_TOKENS)]
            yield work.label, name.split("/")[1], *race(work, stock, tokenizer, prompts, options)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", default="", help="run the rows whose work or model contains this")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU.")
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    print(
        f"Tokens per second in {options.precision} on {torch.cuda.get_device_name(options.device)} and "
        f"{harness.machine(options.threads)}; torch {torch.__version__}; medians of {options.turns} turns."
    )
    peer = f"transformers {transformers.__version__}"
    header = ("Work", "Model", "penwright", "Its first call", "Without graphs", peer, "Ratio", "Same tokens")
    harness.print_table(header, rows(options))
