"""Everything that a user calls, on a small input and on one ten times as large, beside the best peer. Linux only."""

import dataclasses
import functools
import tempfile
from pathlib import Path

import commands
import harness
import http_load
import texts
from races import CONTRASTIVE, GREEDY, NUCLEUS, PEERS, Method, Track, Work, beam

GPT2, LARGE, DISTILLED = "openai-community/gpt2", "openai-community/gpt2-large", "distilbert/distilgpt2"
SMOL, FLAN, BART = "HuggingFaceTB/SmolLM2-135M", "google/flan-t5-base", "facebook/bart-large-cnn"
UNITS = {"new_tokens": "new tokens", "prompt_tokens": "prompt tokens", "prompts": "prompts"}
GROUPS = {"num_beams": 6, "num_beam_groups": 3, "diversity_penalty": 1.0}
DIVERSE = Method("diverse", "transformers", GROUPS)
UNCUT = {"sampling_topk": 0}
FILTERS = {
    "top_k=50": {"sampling_topk": 50},
    "top_p=0.9": UNCUT | {"sampling_topp": 0.9},
    "repetition_penalty=1.2": UNCUT | {"repetition_penalty": 1.2},
    "no_repeat_ngram=2": UNCUT | {"no_repeat_ngram_size": 2},
    # CTranslate2 lacks the rest, and is timed with no filter at all.
    **dict.fromkeys(("min_p=0.05", "typical_p=0.9", "epsilon=0.001", "eta=0.001", "dry=0.8"), UNCUT),
    "presence_penalty=1,frequency_penalty=1": UNCUT,
}


def decoding_work():
    """Each with the field that grows."""
    yield "new_tokens", Work("nucleus", GPT2, NUCLEUS, prompt_tokens=16, new_tokens=100)
    yield "prompts", Work("greedy, mixed lengths", GPT2, GREEDY, 4, 200, 16, mixed=True)
    yield "new_tokens", Work("`auto`, beside contrastive", GPT2, CONTRASTIVE._replace(spec="auto"), new_tokens=16)
    yield "new_tokens", Work("diverse beam", GPT2, DIVERSE, new_tokens=8)
    yield "new_tokens", Work("`penwright.hf`, contrastive", GPT2, CONTRASTIVE, new_tokens=8, hooked=True)
    amateur = beam(5)._replace(spec=f"amateur:model={DISTILLED}")
    yield "new_tokens", Work("`amateur`, beside beam 5 alone", GPT2, amateur, new_tokens=8)
    drawn = Method("mbr", "ctranslate2", UNCUT | {"num_hypotheses": 16})
    yield "new_tokens", Work("`mbr`, beside its 16 samples alone", GPT2, drawn, new_tokens=8)
    for option, theirs in FILTERS.items():
        method = Method(f"sample:{option}", "ctranslate2", theirs)
        yield "prompts", Work(f"`{option}`", DISTILLED, method, prompts=2, prompt_tokens=16, new_tokens=24)
    yield "new_tokens", Work("greedy", SMOL, GREEDY, new_tokens=100)
    yield "prompt_tokens", Work("greedy, 16 new", SMOL, GREEDY, prompt_tokens=400, new_tokens=16)
    yield "new_tokens", Work("greedy", LARGE, GREEDY, new_tokens=10)
    yield "new_tokens", Work("contrastive", LARGE, CONTRASTIVE, new_tokens=3)
    yield "prompts", Work("beam 4, translation", FLAN, beam(4), prompts=3, new_tokens=64, translates=True)
    yield "prompt_tokens", Work("beam 4, 48 new", BART, beam(4), prompt_tokens=100, new_tokens=48)


def python_rows(options):
    with Track(options) as track:
        for grows, work in decoding_work():
            if options.only in f"Python {work.label} {work.model}":
                small = getattr(work, grows)
                outcomes = [track.race(dataclasses.replace(work, **{grows: size})) for size in (small, 10 * small)]
                costs = [[harness.Cost(side.seconds, side.peak) for side in pair] for pair in outcomes]
                yield row("Python", work.label, work.model, small, UNITS[grows], PEERS[work.method.peer], costs)


def command_rows(options):
    with tempfile.TemporaryDirectory() as folder:
        for command in commands.all_commands(options, Path(folder)):
            if options.only in f"Command {command.label} {command.model}":
                costs = [command.race(size, options) for size in (command.small, 10 * command.small)]
                yield row("Command", command.label, command.model, command.small, command.unit, command.peer, costs)


def http_rows(options):
    label, words = "nucleus, mixed lengths, 32 new", texts.words(options.data)
    if options.only not in f"HTTP {label} {GPT2}" or not options.llama_server:
        return
    prompts = [" ".join(words[200 * client :][: 4 + 12 * ((client + 4) % 10)]) for client in range(10)]
    fields = {"model": GPT2, "max_tokens": 32, "top_p": 0.95, "temperature": 1, "seed": 0}
    with (
        http_load.penwright("--model", GPT2, threads=options.threads) as ours,
        http_load.llama_cpp(options, GPT2, "F32", "--parallel", 10, "--ctx-size", 2560) as theirs,
    ):
        for server in (ours, theirs):
            server.speed(["Once"], **fields | {"max_tokens": 96})
        costs = []
        for clients in (1, 10):
            servers = {one: functools.partial(one.speed, prompts[:clients], **fields) for one in (ours, theirs)}
            speeds = harness.medians(servers, options.turns)
            costs.append([harness.Cost(32 * clients / speeds[server], server.peak) for server in servers])
    yield row("HTTP", label, GPT2, 1, "clients", "llama.cpp", costs)


def row(through, label, model, small, unit, peer, costs):
    """`costs` has penwright's and then any peer's, for each size."""
    seconds = ", ".join(f"{ours.seconds:.2f}" for ours, *_ in costs)
    ratios = ", ".join(f"{theirs.seconds / ours.seconds:.1f}x" for ours, *others in costs for theirs in others)
    peaks = ", ".join(f"{cost.peak / 1000:.1f}" for cost in costs[-1])
    sizes = f"{small:,} and {10 * small:,} {unit}"
    return through, label, model.rpartition("/")[2] or "-", sizes, seconds, peer or "-", ratios or "-", peaks


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", default="", help="run the rows whose interface, work or model contains this")
    parser.set_defaults(turns=1)
    options = parser.parse_args()
    print(f"On {harness.machine(options.threads)}; medians of {options.turns} turns.")
    header = ("Through", "Work", "Model", "Sizes", "Seconds", "Peer", "Speed beside it", "Peak GB, and the peer's")
    harness.print_table(header, (one for rows in (python_rows, command_rows, http_rows) for one in rows(options)))
