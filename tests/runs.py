"""Small training runs, and what they leave behind."""

import json
import random

import safetensors.torch

import penwright as pw

WORDS = ["red", "green", "blue", "cat", "dog", "bird", "sees", "likes", "the", "a"]


def sentences(count, seed=0):
    chance = random.Random(seed)
    return [" ".join(chance.choices(WORDS, k=chance.randint(1, 6))) + "." for _ in range(count)]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def log_of(folder):
    """Without the times, which no two runs share."""
    rows = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [{name: value for name, value in row.items() if name != "seconds"} for row in rows]


def record_of(folder):
    return json.loads((folder / "run.json").read_text())


def weights_of(folder):
    return safetensors.torch.load_file(f"{folder}/model.safetensors")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class CrashError(Exception):
    pass


class At(pw.Watcher):
    """Does something after a step: by default, crashes."""

    def __init__(self, step=None, act=None):
        self._step, self._act, self.said = step, act, []

    def say(self, message):
        self.said.append(message)

    def step(self, row, done):
        if row["step"] == self._step:
            if self._act is None:
                raise CrashError
            self._act()
