"""Decoding speed beside the fastest peer that has each strategy, in float32 on the same threads."""

import contextlib
import sys
from dataclasses import dataclass

import harness
import texts
from transformers import AutoTokenizer

CAUSAL = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")
TRANSLATOR = "google-t5/t5-small"
PEERS = {"transformers": "transformers 4.55.4", "ctranslate2": "CTranslate2"}


@dataclass(frozen=True)
class Work:
    label: str
    peer: str
    target: float
    method: str
    size: int = 1
    prompts: int = 1
    prompt_tokens: int = 32
    new_tokens: int = 128


WORK = (
    Work("contrastive, k 8", "transformers", 4, "contrastive", 8),
    Work("the same, 768-token prompt, 64 new", "transformers", 4, "contrastive", 8, prompt_tokens=768, new_tokens=64),
    Work("the same, 8 prompts, 64 new", "transformers", 3, "contrastive", 8, prompts=8, new_tokens=64),
    Work("beam 10", "ctranslate2", 2, "beam", 10),
    Work("nucleus 0.95, 32 prompts, 32 new", "ctranslate2", 2, "nucleus", prompts=32, new_tokens=32),
    Work("greedy", "ctranslate2", 1, "greedy"),
)
TRANSLATION = Work("beam 4, 64 sentences", "ctranslate2", 1.2, "beam", 4, prompts=64)


def race(work, model, prompts, least, workers, turns):
    request = {"prompts": prompts, "method": work.method, "size": work.size}
    written = {}

    def speed(name):
        answer = workers[name](**request, least=least, most=work.new_tokens)
        written[name] = answer["tokens"]
        return sum(map(len, answer["tokens"])) / answer["seconds"]

    for name in ("penwright", work.peer):
        workers[name](**request | {"prompts": [prompts[0][:8]]}, least=2, most=4)
    ours, theirs = harness.medians(
        {name: lambda name=name: speed(name) for name in ("penwright", work.peer)}, turns
    ).values()
    same = sum(a == b for a, b in zip(*written.values(), strict=True))
    agreement = "-" if work.method == "nucleus" else f"{same} of {len(prompts)}"
    speeds = f"{ours:.0f}", f"{theirs:.1f}", f"**{ours / theirs:.1f}x**", f"{work.target:g}x"
    return work.label, model.split("/")[1], PEERS[work.peer], *speeds, agreement


def rows(options):
    for model in (*CAUSAL, TRANSLATOR):
        chosen = [
            work for work in (WORK if model in CAUSAL else [TRANSLATION]) if options.only in f"{work.label} {model}"
        ]
        with contextlib.ExitStack() as stack:
            workers = {}
            for name in ("penwright", *{work.peer for work in chosen}) if chosen else ():
                python = sys.executable if name == "penwright" else options.peers
                worker = harness.Worker(python, "decoding_worker.py", name, model, "float32", threads=options.threads)
                workers[name] = stack.enter_context(worker)
            for worker in workers.values():
                worker()
            for work in chosen:
                if model == TRANSLATOR:
                    sources = [
                        f"translate English to German: {line}" for line in texts.sentences(options.data, work.prompts)
                    ]
                    prompts, least = AutoTokenizer.from_pretrained(model)(sources)["input_ids"], 0
                else:
                    size, least = work.prompt_tokens, work.new_tokens
                    tokens = texts.prose(options.data, model, work.prompts * size)
                    prompts = [tokens[start : start + size] for start in range(0, len(tokens), size)]
                yield race(work, model, prompts, least, workers, options.turns)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", default="", help="run the rows whose work or model contains this")
    options = parser.parse_args()
    print(f"Tokens per second on {harness.machine(options.threads)}; medians of {options.turns} turns.")
    header = ("Work", "Model", "Peer", "penwright", "Peer's speed", "Ratio", "Target", "Same tokens")
    harness.print_table(header, rows(options))
