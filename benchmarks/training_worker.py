"""One contestant of training.py. It takes an update for each request."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import harness
import torch
import transformers

import penwright as pw
from penwright.training.corpus import Shuffle

MAX_LENGTH = 256


class Turns:
    def __init__(self, folder: tempfile.TemporaryDirectory, device: str) -> None:
        self._replies, sys.stdout, self._folder, self._on_gpu = sys.stdout, sys.stderr, folder, device != "cpu"
        self._wait()

    def report(self, tokens: int) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._start
        peak = torch.cuda.max_memory_allocated() / 1e6 if self._on_gpu else harness.memory("VmHWM")
        print(json.dumps({"tokens": tokens, "seconds": seconds, "peak": peak}), file=self._replies, flush=True)
        self._wait()

    def _wait(self) -> None:
        if not sys.stdin.readline():
            self._folder.cleanup()
            os._exit(0)
        self._start = time.perf_counter()


def main(name: str, model: str, file: str, batch_size: int, steps: int, device: str) -> None:
    folder = tempfile.TemporaryDirectory()
    turns, (method, _, precision) = Turns(folder, device), name.partition(", ")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    lines = [line.strip() for line in Path(file).read_text().split("\n")]
    rows = [ids for ids in tokenizer(lines, truncation=True, max_length=MAX_LENGTH)["input_ids"] if len(ids) > 1]
    if method != "Trainer":

        class Reporter(pw.Watcher):
            def step(self, row, done):
                turns.report(row["tokens"])

        options = {"batch_size": batch_size, "steps": steps + 1, "save_every": steps + 1, "device": device}
        options |= {"end_token": False, "hold_out": 0, "precision": precision or "auto"}
        pw.train(method, out=folder.name, model=model, data=rows, watcher=Reporter(), **options)
        return

    # A random order, as Trainer's default is, but the one in which penwright meets the lines.
    order = Shuffle(len(rows), batch_size, seed=0)
    batches = [[rows[row] for row in order.batch(step)] for step in range(steps)]

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            turns.report(sum(map(len, batches[state.global_step - 1])))

    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"per_device_train_batch_size": batch_size, "train_sampling_strategy": "sequential"}
    transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
        transformers.TrainingArguments(folder.name, use_cpu=device == "cpu", bf16=bool(precision), **options),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [{"input_ids": ids} for batch in batches for ids in batch],
        callbacks=[Callback()],
    ).train()


if __name__ == "__main__":
    name, model, file, batch_size, steps, device = sys.argv[1:]
    main(name, model, file, int(batch_size), int(steps), device)
