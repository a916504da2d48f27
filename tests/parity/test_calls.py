"""`penwright.hf.generate` against what transformers 4.55.4 returned for the very same calls."""

import json
from pathlib import Path

import pytest
from parity import calls

import penwright

RECORDED = [json.loads(line) for line in Path(__file__).with_name("calls-4.55.4.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: f"{case['family']}, {case['call']}")
def test_a_call_returns_what_it_did_in_version_4(case):
    arguments = dict(calls.calls(case["family"]))[case["call"]]
    found = calls.summary(calls.model_of(case["family"]).generate(**arguments, custom_generate=penwright.hf.generate))
    assert found["sequences"] == case["sequences"]
    assert (found.get("kind"), found.get("steps")) == (case.get("kind"), case.get("steps"))
    assert found.get("numbers", []) == pytest.approx(case.get("numbers", []), abs=1e-3)
