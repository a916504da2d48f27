"""A file job's rate beside `generate_lazily` and `--ray`, and its memory as the file grows. Linux only."""

import collections
import functools
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import texts
import torch
import transformers

import penwright as pw

MODEL, ROWS, NEW_TOKENS = "distilbert/distilgpt2", 256, 16
MANY_ROWS = (2_100, 21_000)
OPTIONS = {"strategy": "sample:top_p=0.95", "seed": 0}
# Left to itself Ray probes outside addresses, so it gets a network with nothing but loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]


def prompts(data, count):
    sentences = itertools.cycle(texts.sentences(data, count))
    return [f"{number}. {next(sentences)}" for number in range(count)]


def job(folder, rows, model, tokens, *flags, threads, prefix=()):
    (source := folder / "in.txt").write_text("\n".join(rows))
    options = OPTIONS | {"model": model, "input": source, "output": folder / "out.jsonl", "max-new-tokens": tokens}
    command = [*prefix, sys.executable, "-m", "penwright", "generate", "--device=cpu"]
    command += [*(f"--{name}={value}" for name, value in options.items()), *flags]
    return harness.cost(command, harness.environment(threads))


def rate_rows(options, folder):
    """A job of a row for each core gives the time to start, and the rate is that of the other rows."""
    rows, cores = prompts(options.data, ROWS), options.threads
    torch.set_num_threads(cores)
    (model := pw.load(MODEL, device="cpu")).warm_up()

    def in_process(count):
        lazily = functools.partial(model.generate_lazily, rows[:count], max_new_tokens=NEW_TOKENS, **OPTIONS)
        return harness.seconds(lambda: collections.deque(lazily(), maxlen=0))

    def from_file(count, *flags, **where):
        return job(folder, rows[:count], MODEL, NEW_TOKENS, "--overwrite", *flags, **where)[0]

    ways = {"`generate_lazily`, loaded": in_process, "One process": functools.partial(from_file, threads=cores)}
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        print("--ray is left out, since no network namespace can be made here.", file=sys.stderr)
    else:
        flags = (f"--workers={cores}", "--ray")
        ways[f"`--ray`, {cores} actors"] = lambda count: from_file(count, *flags, threads=1, prefix=ISOLATED)
    contestants = {(name, n): functools.partial(way, n) for name, way in ways.items() for n in (cores, ROWS)}
    taken = harness.medians(contestants, options.turns)
    rates = {name: (ROWS - cores) / (taken[name, ROWS] - taken[name, cores]) for name in ways}
    for name, rate in rates.items():
        share = rate / next(iter(rates.values()))
        yield name, f"{taken[name, cores]:.1f}", f"{rate:.1f}", f"{share:.2f}", f"{1e6 / rate * cores / 3600:.1f}"


def memory_rows(options, folder):
    """A model too small to matter shows what the job itself holds, and what a row costs the reader and writer."""
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 1, "vocab_size": 384, "bos_token_id": 1, "eos_token_id": 1}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(folder / "tiny")
    transformers.ByT5Tokenizer().save_pretrained(folder / "tiny")
    for count in MANY_ROWS:
        rows = [prompt[:24] for prompt in prompts(options.data, count)]
        run = functools.partial(job, folder, rows, folder / "tiny", 1, threads=options.threads)
        (seconds, peak), (again, _) = run("--overwrite"), run()
        yield f"{count:,}", f"{peak:.0f}", f"{seconds:.1f}", f"{again:.1f}"


if __name__ == "__main__":
    arguments = harness.arguments(__doc__)
    arguments.set_defaults(turns=1)
    options = arguments.parse_args()
    transformers.logging.disable_progress_bar()
    print(f"{MODEL}, {ROWS} rows, {NEW_TOKENS} new tokens by nucleus sampling, on {harness.machine(options.threads)}.")
    with tempfile.TemporaryDirectory() as scratch:
        header = ("Way", "Start (s)", "Rows/s", "Share of in-process", "Core-hours for a million rows")
        harness.print_table(header, rate_rows(options, Path(scratch)))
        print("\nOne process, with a model of one narrow layer that writes one token.")
        header = ("Rows", "Peak (MB)", "Seconds", "Seconds to find it complete")
        harness.print_table(header, memory_rows(options, Path(scratch)))
