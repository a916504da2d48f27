"""The server's throughput, beside the same work in one process, `transformers serve` and llama.cpp's server."""

import contextlib
import functools
import sys
from pathlib import Path

import harness
import http_load
import texts
from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
PROMPT_TOKENS, NEW_TOKENS, MOST_CLIENTS = 32, 64, 16
OURS, IN_PROCESS = "penwright serve", "In process"
STRATEGIES = {"greedy": "greedy", "contrastive": "contrastive:k=8,alpha=0.6"}


def start_servers(options, stack):
    command = (Path(sys.executable).with_name("transformers"), "serve", MODEL, "--device", "cpu", "--dtype", "float32")
    batching = ("--continuous-batching", "--cb-num-blocks", 64, "--cb-block-size", 32, "--cb-max-batch-tokens", 512)
    starters = {
        OURS: lambda: http_load.penwright("--model", MODEL, threads=options.threads),
        "transformers serve": lambda: http_load.Server(*command, threads=options.threads),
        "with its batching": lambda: http_load.Server(*command, *batching, threads=options.threads),
    }
    if options.llama_server:
        slots = ("--parallel", MOST_CLIENTS, "--ctx-size", 256 * MOST_CLIENTS)
        starters["llama.cpp"] = lambda: http_load.llama_cpp(options, MODEL, "BF16", *slots)
    servers = {}
    for name, start in starters.items():
        if name == OURS or not options.alone:
            servers[name] = stack.enter_context(start())
            served_speed(servers[name], ["Once"], {"temperature": 0})
    return servers


def served_speed(server, prompts, fields):
    return server.speed(prompts, model=MODEL, max_tokens=NEW_TOKENS, **fields)


def own_speed(worker, prompts, spec):
    answer = worker(prompts=prompts, strategy=spec, least=0, most=NEW_TOKENS)
    return sum(map(len, answer["tokens"])) / answer["seconds"]


def rows(options, servers, worker):
    tokens = texts.prose(options.data, MODEL, MOST_CLIENTS * PROMPT_TOKENS)
    parts = [tokens[start : start + PROMPT_TOKENS] for start in range(0, len(tokens), PROMPT_TOKENS)]
    prompts = AutoTokenizer.from_pretrained(MODEL).batch_decode(parts)
    for method, spec in STRATEGIES.items():
        for clients in (1, MOST_CLIENTS):
            serve = functools.partial(served_speed, prompts=prompts[:clients])
            pair = {
                OURS: functools.partial(serve, servers[OURS], fields={"strategy": spec}),
                IN_PROCESS: functools.partial(own_speed, worker, prompts[:clients], spec),
            }
            peers = {
                name: functools.partial(serve, server, fields={"temperature": 0})
                for name, server in servers.items()
                if name != OURS and method == "greedy"
            }
            speeds = harness.medians(pair | peers, options.turns)
            ours = speeds[OURS]
            others = (
                f"{speeds[name]:.0f} (**{ours / speeds[name]:.2f}x**)" if name in speeds else "-"
                for name in (IN_PROCESS, *[*servers][1:])
            )
            yield method, clients, f"{ours:.0f}", *others


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--alone", action="store_true", help="leave out the other servers")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        servers = start_servers(options, stack)
        worker = harness.Worker(
            sys.executable, "decoding_worker.py", "penwright", MODEL, "float32", threads=options.threads
        )
        stack.enter_context(worker)
        own_speed(worker, ["Once"], "greedy")
        print(f"Tokens per second on {harness.machine(options.threads)}; medians of {options.turns} turns.")
        header = ("Strategy", "Clients", OURS, IN_PROCESS, *[*servers][1:])
        harness.print_table(header, rows(options, servers, worker))
