"""Real tokens per second in training, beside transformers' Trainer on the same model and batches of WikiText lines."""

import sys

import harness
import updates

ROUNDS = (("Trainer", "Trainer, bfloat16", "mle"), ("mle, float32", "simctg", "mle"))
"""Two, so that the contestants fit in memory."""

if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--batch-size", type=int, default=8, help="Trainer's default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", type=int, choices=[1, 2], help="run this round alone")
    parser.set_defaults(turns=6)
    options = parser.parse_args()
    file = options.data / "wikitext/train.head.raw.txt" if options.data else harness.HERE.parent / "LICENSE"
    job = list(map(str, (options.model, file, options.batch_size, updates.UNCOUNTED + options.turns, options.device)))
    print(harness.machine(options.threads))
    for names in [ROUNDS[options.only - 1]] if options.only else ROUNDS:
        commands = {name: [sys.executable, "training_worker.py", name, *job] for name in names}
        found = updates.race(commands, options.turns, options.threads)
        speeds = {name: own["tokens"] / own["seconds"] for name, own in found.items()}
        harness.print_table(
            ["Training", "Real tokens per second", "mle against it", "Peak memory (GB)"],
            (
                [name, f"{speed:,.0f}", f"{speeds['mle'] / speed:.2f}x", f"{found[name]['peak'] / 1000:.1f}"]
                for name, speed in speeds.items()
            ),
        )
