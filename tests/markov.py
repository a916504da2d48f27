"""A table of transition probabilities that stands in for a model, so that answers can be worked out by hand."""

import numpy as np

from penwright.decoding.jobs import Job, run_jobs
from penwright.decoding.strategy import parse_strategy
from penwright.decoding.text import Detokenizer
from penwright.decoding.tree import Rules
from penwright.engine.frontier import Branches
from penwright.prompts import Encoded


class Letters:
    def decode(self, tokens, **_):
        return "".join(chr(ord("a") + token) for token in tokens)


class Markov:
    """Both the frontier and its host. The hidden state after token `t` is `states[t]`."""

    def __init__(self, table, states=None):
        with np.errstate(divide="ignore"):
            self.log_table = np.log(np.array(table, np.float32))
        self.state_table = np.eye(len(table), dtype=np.float32) if states is None else np.array(states, np.float32)
        self.frontier, self.detokenizer, self.settings = self, Detokenizer(Letters()), {}
        self.batches, self.window = [], 1000

    def start(self, prompts):
        return [Branches(self.state_table[[p[-1]]], self.state_table[list(p)], [p[-1]]) for p in prompts]

    def extend(self, growths):
        self.batches.append(len(growths))
        for branches, _, tokens in growths:
            branches.cache, branches.states = list(tokens), self.state_table[list(tokens)]

    def logits(self, picks):
        return [self.log_table[[branches.cache[row] for row in rows]] for branches, rows in picks]

    def calibration(self):
        return self.state_table.mean(axis=0), self.state_table.std(axis=0) + 1e-6

    def generate(self, prompts, spec, *, samples=1, seed=0, batch_size=None, **rules):
        strategy = parse_strategy(spec)
        rules = Rules(filters=strategy.all_filters(), **rules)
        jobs = [Job(i, p, Encoded(tuple(p), False), strategy, rules, seed, samples) for i, p in enumerate(prompts)]
        return list(run_jobs(self, jobs, batch_size))
