"""A piece of decoding work, run by penwright and by a peer in turns."""

import contextlib
import dataclasses
import functools
import itertools
import json
import random
import sys
from typing import NamedTuple

import harness
import http_load
import texts
from transformers import AutoTokenizer

PEERS = {"transformers": "transformers 4.55.4", "ctranslate2": "CTranslate2", "llama": "llama.cpp Q8_0"}


class Method(NamedTuple):
    """A strategy, and the same in the words of the fastest peer that has it."""

    spec: str
    peer: str
    options: dict


GREEDY = Method("greedy:no_repeat_ngram=3,ngram_prompt=false", "ctranslate2", {"no_repeat_ngram_size": 3})
"""CTranslate2 looks for repeats only in what it wrote."""
NUCLEUS = Method("sample:top_p=0.95", "ctranslate2", {"sampling_topk": 0, "sampling_topp": 0.95})
CONTRASTIVE = Method("contrastive:k=8,alpha=0.6", "transformers", {"top_k": 8, "penalty_alpha": 0.6})


def beam(width):
    return Method(f"beam:width={width}", "ctranslate2", {"beam_size": width})


@dataclasses.dataclass(frozen=True)
class Work:
    label: str
    model: str
    method: Method
    prompts: int = 1
    prompt_tokens: int = 32
    new_tokens: int = 128
    precision: str = "float32"
    mixed: bool = False
    """Each prompt has a length of its own, up to `prompt_tokens`."""
    translates: bool = False
    """The prompts are sentences, and a text ends where the model ends it."""
    hooked: bool = False
    """penwright is called through transformers' `generate`."""

    def request(self, data):
        tokenizer = AutoTokenizer.from_pretrained(self.model)
        if self.translates:
            sources = [f"translate English to German: {line}" for line in texts.sentences(data, self.prompts)]
            return {"prompts": tokenizer(sources)["input_ids"], "least": 0, "most": self.new_tokens}
        chance, longest = random.Random(0), self.prompt_tokens
        sizes = [round(longest ** chance.uniform(0.25, 1)) if self.mixed else longest for _ in range(self.prompts)]
        tokens = itertools.cycle(texts.prose(data, self.model, sum(sizes)))
        prompts = [[*itertools.islice(tokens, size)] for size in sizes]
        return {"prompts": prompts, "least": self.new_tokens, "most": self.new_tokens}


class Outcome(NamedTuple):
    seconds: float
    tokens: list
    peak: float

    @property
    def speed(self):
        return sum(map(len, self.tokens)) / self.seconds


class Track(contextlib.ExitStack):
    """Keeps the contestants of one model and precision loaded, until another is asked for."""

    def __init__(self, options):
        super().__init__()
        self._options, self._loaded, self._workers = options, None, {}

    def race(self, work):
        """penwright's outcome and the peer's, each with its median time."""
        request, method = work.request(self._options.data), work.method
        entries = [("hook", method.options) if work.hooked else ("penwright", {"strategy": method.spec})]
        entries.append((method.peer, method.options))
        if work.mixed:
            # CTranslate2 reads a token at a time past a batch's shortest prompt, so smaller batches may suit it.
            entries += [(method.peer, method.options | {"max_batch_size": size}) for size in (1, 8)]
        runs = [functools.partial(self._worker(name, work), **options) for name, options in entries]
        for number, run in enumerate(runs):
            # Long enough for penwright to make its rough copy, which is paid for once.
            guesses = not number and work.prompts == 1 and method.spec.startswith(("greedy", "sample"))
            run(prompts=[request["prompts"][0][:8]], least=8, most=96 if guesses else 8)
        answers = {}

        def seconds(run):
            answers[run] = run(**request)
            return answers[run]["seconds"]

        taken = harness.medians({run: functools.partial(seconds, run) for run in runs}, self._options.turns)
        ours, *theirs = (Outcome(taken[run], answers[run]["tokens"], answers[run]["peak"]) for run in runs)
        return ours, min(theirs)

    def _worker(self, name, work):
        if self._loaded != (work.model, work.precision):
            self.close()
            self._loaded, self._workers = (work.model, work.precision), {}
        if name not in self._workers:
            self._workers[name] = self._start(name, *self._loaded)
        return self._workers[name]

    def _start(self, name, model, precision):
        options = self._options
        if name == "llama":
            server = self.enter_context(http_load.llama_cpp(options, model, "Q8_0", "--parallel", 1))
            return functools.partial(_ask_llama, server)
        python = options.peers if name in PEERS else sys.executable
        worker = harness.Worker(python, "decoding_worker.py", name, model, precision, threads=options.threads)
        self.enter_context(worker)()
        return worker


def _ask_llama(server, prompts, least, most, **options):
    """By the server's own clock, which leaves HTTP out."""
    body = {"prompt": prompts[0], "max_tokens": most, "ignore_eos": least == most, **options}
    with server.awake(), server.request("/v1/completions", body) as response:
        timings = json.load(response)["timings"]
    seconds = (timings["prompt_ms"] + timings["predicted_ms"]) / 1000
    return {"seconds": seconds, "tokens": [[None] * timings["predicted_n"]], "peak": server.peak}
