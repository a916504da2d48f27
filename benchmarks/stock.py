"""What a user of transformers would write instead. Usage: generate MODEL TOKENS PROMPT... | train MODEL FILE FOLDER"""

import sys
from pathlib import Path

import transformers

BATCH = 32


def generate(model, tokenizer, count, *prompts):
    for first in range(0, len(prompts), BATCH):
        inputs = tokenizer(prompts[first : first + BATCH], padding=True, padding_side="left", return_tensors="pt")
        tokens = model.generate(**inputs, min_new_tokens=int(count), max_new_tokens=int(count))
        print(*tokenizer.batch_decode(tokens[:, -int(count) :]), sep="\n", flush=True)


def train(model, tokenizer, file, folder):
    rows = [{"input_ids": ids} for ids in tokenizer(Path(file).read_text().splitlines())["input_ids"]]
    arguments = transformers.TrainingArguments(folder, num_train_epochs=1)
    transformers.Trainer(
        model, arguments, transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False), rows
    ).train()


if __name__ == "__main__":
    task, name, *rest = sys.argv[1:]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    globals()[task](transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32"), tokenizer, *rest)
