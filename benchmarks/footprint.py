"""Memory, and the time to a first token and to `--help`. Linux only."""

import functools
import subprocess
import sys
import tempfile
import time

import harness
import texts

MODELS = {"openai-community/gpt2": 124_439_808, "HuggingFaceTB/SmolLM2-135M": 134_515_008}
PROMPT = "The old lighthouse"


def memory_rows(options):
    for model, parameters in MODELS.items():
        answers = {}
        for k in (2, 16):
            arguments = ("decoding_worker.py", "penwright", model, "float32")
            with harness.Worker(sys.executable, *arguments, threads=options.threads) as worker:
                prompts = [texts.prose(options.data, model, 900)]
                answers[k] = worker(prompts=prompts, strategy=f"contrastive:k={k}", least=16, most=16)
        low, high = (answers[k]["peak"] for k in (2, 16))
        limit = 1.5 * 4 * parameters / 1e6 + 500
        yield (
            model.split("/")[1],
            f"{low:.0f}",
            f"{high:.0f}",
            f"{high / low - 1:+.1%}",
            f"{answers[16]['held']:.0f}",
            f"{limit:.0f}",
        )


def first_byte(command, environment):
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.read(1), f"{command} printed nothing"
        seconds = time.perf_counter() - start
        process.stdout.read()
    return seconds


def first_ever(command, environment):
    """With an empty cache. The kernels' builder is then left to finish, so that it does not disturb the next timing."""
    with tempfile.TemporaryDirectory() as cache:
        seconds = first_byte(command, environment | {"PENWRIGHT_CACHE": cache})
        subprocess.run(["flock", f"{cache}/builder.lock", "true"], check=True)
    return seconds


def start_rows(options):
    # Offline, so that transformers is not charged for asking the Hub about files that it already has.
    environment = harness.environment(options.threads, HF_HUB_OFFLINE="1")
    for model in MODELS:
        ours = [sys.executable, "-m", "penwright", "generate", PROMPT, "--model", model, "--max-new-tokens", "8"]
        stock = [sys.executable, harness.HERE / "stock.py", "generate", model, "1", PROMPT]
        contestants = {
            "first": functools.partial(first_ever, ours, environment),
            "later": functools.partial(first_byte, ours, environment),
            "stock": functools.partial(first_byte, stock, environment),
        }
        yield (
            model.split("/")[1],
            *(f"{seconds:.2f}" for seconds in harness.medians(contestants, options.turns).values()),
        )


if __name__ == "__main__":
    options = harness.arguments(__doc__).parse_args()
    print(f"Megabytes, for contrastive search on a 900-token prompt, on {harness.machine(options.threads)}.")
    header = ("Model", "Peak, k 2", "Peak, k 16", "Growth", "Held afterwards", "1.5 x weights + 500")
    harness.print_table(header, memory_rows(options))
    print(f"\nSeconds from starting the command to its first token; medians of {options.turns} turns.")
    harness.print_table(
        ("Model", "penwright, first run ever", "penwright, later", "transformers 5"), start_rows(options)
    )
    helping = functools.partial(first_byte, [sys.executable, "-m", "penwright", "--help"], None)
    print(f"\n`penwright --help`: {harness.medians({'help': helping}, 9)['help']:.2f} s")
