"""One contestant of training.py. It takes an update for each request."""

import sys
from pathlib import Path

import torch
import transformers
from updates import Turns

from penwright.training.corpus import Shuffle

MAX_LENGTH = 256


def main(name: str, model: str, file: str, batch_size: int, steps: int, device: str) -> None:
    turns, (method, _, precision) = Turns(device), name.partition(", ")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    lines = [line.strip() for line in Path(file).read_text().split("\n")]
    rows = [ids for ids in tokenizer(lines, truncation=True, max_length=MAX_LENGTH)["input_ids"] if len(ids) > 1]
    if method != "Trainer":
        options = {"batch_size": batch_size, "end_token": False, "device": device, "precision": precision or "auto"}
        turns.train(method, steps, model=model, data=rows, **options)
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
        transformers.TrainingArguments(turns.folder.name, use_cpu=device == "cpu", bf16=bool(precision), **options),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [{"input_ids": ids} for batch in batches for ids in batch],
        callbacks=[Callback()],
    ).train()


if __name__ == "__main__":
    name, model, file, batch_size, steps, device = sys.argv[1:]
    main(name, model, file, int(batch_size), int(steps), device)
