"""Specs, controls and trees come back as they were written, and any text gives a value or a refusal."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penwright.data.controls import Controls, own_controls, parse_controls
from penwright.data.trees import Parse, parse_tree
from penwright.errors import PenwrightError
from penwright.metrics.registry import parse_metric
from penwright.specs import expand_sweep, parse_spec

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
names = st.text("abk_", min_size=1, max_size=3)


def texts_of(*parts):
    """Mostly of these parts, since random characters seldom get past the first check."""
    return st.lists(st.sampled_from(parts) | st.sampled_from(parts) | st.characters(), max_size=8).map("".join)


@seeded
@given(
    st.dictionaries(names, st.lists(st.text("a0.=:/+É", min_size=1), min_size=1, max_size=3), max_size=4),
    st.sampled_from(["", " "]),
)
def test_a_sweep_has_every_combination_however_it_is_typed(options, space):
    listed = [f"{key.upper().replace('_', '-')}{space}={space}{f'{space}|'.join(own)}" for key, own in options.items()]
    assert [*map(parse_spec, expand_sweep(f"{space}Name{space}:{f',{space}'.join(listed)}"))] == [
        ("name", dict(zip(options, values, strict=True))) for values in itertools.product(*options.values())
    ]


@seeded
@given(
    st.sampled_from(["rep-n", "rep-2", "chrf", "chrf:beta=", "rep-n:n=", "bleu:lowercase=", ""]),
    texts_of("n", "beta", "=", ",", ":", "|", "1", "2", "-", " ", "true", "9" * 5000),
)
def test_any_text_gives_metrics_that_parse_back_or_a_refusal(start, rest):
    try:
        metrics = [*map(parse_metric, expand_sweep(start + rest))]
    except PenwrightError:
        return
    assert [parse_metric(metric.spec) for metric in metrics] == metrics


@seeded
@given(
    length=st.integers(1, 10**6),
    attributes=st.dictionaries(names, st.text("aÉ=:,(", min_size=1), max_size=3),
    phrases=st.lists(st.sampled_from(["by the river", "a=b", "猫"]), max_size=3),
    spans=st.lists(st.tuples(st.integers(0, 9), st.integers(9, 99), st.sampled_from(["NP", "S::VP"])), max_size=3),
)
def test_controls_come_back_from_options_and_from_a_cell(length, attributes, phrases, spans):
    typed = [f"Length = {length}", "POS=DET  NOUN", *(f"{name}={value}" for name, value in attributes.items())]
    typed += [*(f"phrase={phrase}" for phrase in phrases), *(f"span={a}:{b}:{label}" for a, b, label in spans)]
    expected = Controls(length, [*attributes.items()], phrases, ["DET", "NOUN"], spans=spans)
    assert Controls.of(parse_controls(typed)) == Controls.of(own_controls({"Control": "; ".join(typed)})) == expected


@pytest.mark.filterwarnings("ignore:A row's control")
@seeded
@given(st.sampled_from(["length=", "span=", "span=1:", "pos=", ""]), texts_of("1", "0", ":", "=", ";", " ", "²", "NP"))
def test_any_text_gives_sound_controls_or_a_refusal(start, rest):
    with contextlib.suppress(PenwrightError):
        controls = Controls.of(own_controls({"control": start + rest}))
        assert controls.length is None or controls.length > 0
        assert all(0 <= first <= last and label for first, last, label in controls.spans)


@st.composite
def parses(draw):
    words = draw(st.lists(st.text("aé*():[{-", min_size=1, max_size=3), min_size=1, max_size=6))
    places = st.integers(0, len(words) - 1)
    return Parse.of(words, draw(st.lists(st.tuples(places, places, st.sampled_from(["S", "NP", "VP"])), max_size=6)))


@seeded
@given(parses(), st.sampled_from([" ", "\r\n\t"]))
def test_a_tree_comes_back_from_its_brackets(parse, space):
    assert parse_tree(str(parse).replace(" ", space)) == parse


@seeded
@given(texts_of("(", ")", "(S ", "(NP-SBJ ", "(N a)", "(-NONE- *)", "(DT)", " ", "-LRB-"))
def test_any_text_gives_a_tree_or_a_refusal(inner):
    with contextlib.suppress(PenwrightError):
        words, spans = parse_tree(f"(S {inner})")
        assert inner.count("(") == inner.count(")")
        assert all(0 <= first <= last < len(words) for first, last in spans)
