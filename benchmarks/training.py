"""Real tokens per second in training, beside transformers' Trainer on the same model and batches of WikiText lines.

The contestants of a round take turns, one update each. The first two updates, which allocate memory, are not counted.
"""

import contextlib
import sys

import harness

ROUNDS = (("Trainer", "Trainer, bfloat16", "mle"), ("mle, float32", "simctg", "mle"))
UNCOUNTED = 2

if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--batch-size", type=int, default=8, help="Trainer's default")
    parser.add_argument("--device", default="cpu")
    parser.set_defaults(turns=8)
    options = parser.parse_args()
    file = options.data / "wikitext/train.head.raw.txt" if options.data else harness.HERE.parent / "LICENSE"
    steps = UNCOUNTED + options.turns
    job = list(map(str, (options.model, file, options.batch_size, steps, options.device)))
    print(harness.machine(options.threads))
    for names in ROUNDS:
        with contextlib.ExitStack() as stack:
            workers = {
                name: stack.enter_context(
                    harness.Worker(sys.executable, "training_worker.py", name, *job, threads=options.threads)
                )
                for name in names
            }
            turns = [{name: worker() for name, worker in workers.items()} for _ in range(steps)][UNCOUNTED:]
        speeds = {
            name: sum(turn[name]["tokens"] for turn in turns) / sum(turn[name]["seconds"] for turn in turns)
            for name in names
        }
        harness.print_table(
            ["Training", "Real tokens per second", "mle against it", "Peak memory (GB)"],
            (
                [name, f"{speed:,.0f}", f"{speeds['mle'] / speed:.2f}x", f"{turns[-1][name]['peak'] / 1000:.1f}"]
                for name, speed in speeds.items()
            ),
        )
