"""Real models against the tokens that `record.py` took from transformers 4.55.4."""

import itertools
import json
from pathlib import Path

import pytest

RECORDED = map(json.loads, Path(__file__).with_name("transformers-4.55.4.jsonl").read_text().splitlines())


def setting(case):
    return case["model"], case["strategy"]


GROUPS = {" ".join(key): list(cases) for key, cases in itertools.groupby(sorted(RECORDED, key=setting), setting)}


@pytest.mark.parametrize("cases", GROUPS.values(), ids=GROUPS)
def test_a_batch_gives_what_transformers_gives_each_prompt_alone(real, cases):
    name, strategy = setting(cases[0])
    options = {"max_new_tokens": cases[0]["max_new_tokens"], "samples": len(cases[0]["tokens"])}
    results = real(name).generate([case["prompt"] for case in cases], strategy, **options)
    assert {result.settings["backend"] for result in results} == {"compiled"}
    assert [result.tokens for result in results] == [tokens for case in cases for tokens in case["tokens"]]
