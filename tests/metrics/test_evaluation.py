import subprocess
import sys
from dataclasses import replace

import pytest

from penwright.errors import InputError, OptionError
from penwright.metrics import SummedMetric, evaluate, metric_names, paired_test, parse_metric
from penwright.metrics.metric import averaged
from penwright.records import Generation

TEXTS = [f"the a{n} b{n} c{n} d{n} e{n}" for n in range(10)]
GENERATIONS = [
    Generation(prompt="x" * n, text=text, tokens=[], stop_reason="end", settings={}, id=n, references=[text])
    for n, text in enumerate(TEXTS)
]
NAMES = [name for name in metric_names() if name.startswith(("rep-", "distinct", "rouge")) and "-n" not in name]
NAMES += ["diversity", "length", "bleu", "chrf", "cider"]


def test_generations_bring_their_references_unless_replaced():
    scores = evaluate(GENERATIONS)
    assert list(scores) == ["rep-2", "rep-3", "rep-4", "diversity", "length", "bleu", "chrf", "rouge-l"]
    assert (scores["bleu"].low, scores["bleu"].high) == pytest.approx((100, 100))
    assert evaluate(GENERATIONS, "rouge-1", references=["other"] * 10)["rouge-1"].value == 0


def test_empty_outputs_score_zero_against_references():
    scores = evaluate([""] * 10, ["bleu", "chrf", "rouge-2", "rouge-l", "rouge-lsum", "cider"], references=TEXTS)
    assert {score.value for score in scores.values()} == {0}


def test_a_default_metric_with_no_value_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="no text has 5 words"):
        assert list(evaluate("a b c d")) == ["rep-2", "rep-3", "length"]


def test_a_new_metric_gets_sources_intervals_and_shared_work():
    calls = []

    def prompt_lengths(corpus):
        calls.append(corpus)
        return [len(source) for source in corpus.sources]

    class PromptLength(SummedMetric):
        name = "prompt-length"
        bounds = (0.0, 100.0)
        needs_sources = True

        scale: int = 1

        def statistics(self, corpus):
            return averaged([self.scale * length for length in corpus.shared(prompt_lengths)])

    scores = evaluate(GENERATIONS, [PromptLength(), PromptLength(scale=2)])
    assert {name: score.value for name, score in scores.items()} == {
        "prompt-length:scale=1": 4.5,
        "prompt-length:scale=2": 9,
    }
    assert len(calls) == 1
    with pytest.raises(InputError, match="needs a source"):
        evaluate(TEXTS, PromptLength())


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        ([], {}, "no outputs"),
        (["a", None], {}, "output of example 2 is None"),
        (TEXTS, {}, "none were given"),
        (TEXTS, {"references": TEXTS[1:]}, "10 outputs but references for 9"),
        (TEXTS, {"references": "abcdefghij"}, "references for 1"),
        (TEXTS, {"references": [TEXTS]}, "transposed"),
        (TEXTS[:3], {"references": [TEXTS[:3]] * 3, "sources": ["a"]}, "3 outputs but 1 sources"),
        (TEXTS[:2], {"references": [[TEXTS[0], TEXTS[1]], [TEXTS[0] + " too", TEXTS[1] + " too"]]}, "transposed"),
        (TEXTS, {"references": [*TEXTS[:9], " "]}, "example 10 has none"),
        (["a"], {"references": [[1, 2]]}, "reference of example 1 is 1"),
    ],
)
def test_inputs_that_do_not_line_up_are_refused(outputs, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(outputs, "bleu", **options)


def test_shifted_references_get_a_warning():
    with pytest.warns(UserWarning, match="shifted by one: outputs resemble the reference after"):
        evaluate(TEXTS, "chrf", references=["a header", *TEXTS[:-1]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (GENERATIONS[1:], "10 outputs and another 9"),
        (GENERATIONS[::-1], "id of example 1"),
        ([replace(one, id=one.id + 10) for one in GENERATIONS], "id of example 1"),
        ([replace(one, id=None) for one in GENERATIONS[::-1]], "references of example 1"),
    ],
)
def test_paired_systems_must_cover_the_same_examples(other, message):
    with pytest.raises(InputError, match=message):
        paired_test(GENERATIONS, other)


@pytest.mark.parametrize(
    ("spec", "message"),
    [("blue", "Did you mean 'bleu'"), ("bleu:case=no", "'case'"), ("rep-2:n=3", "use rep-n"), ("rep-n:n=0", "n='0'")],
)
def test_bad_specs_are_named(spec, message):
    with pytest.raises(OptionError, match=message):
        evaluate(TEXTS, spec)


def test_a_signature_starts_with_the_spec_that_repeats_the_score():
    for name, score in evaluate(GENERATIONS, NAMES).items():
        assert parse_metric(score.signature.partition("|")[0]) == parse_metric(name)


def test_model_free_metrics_import_no_torch():
    script = f"""
import sys, penwright.metrics.mauve
penwright.metrics.evaluate({TEXTS}, {NAMES}, references={TEXTS})
print({{"torch", "transformers"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_system_of_bare_texts_borrows_the_references_of_another():
    assert paired_test(TEXTS, GENERATIONS, "bleu")["bleu"].value == 0


def test_samples_for_one_prompt_are_resampled_together():
    results = [replace(one, text="word " * one.id**2) for one in GENERATIONS]
    once, often = (evaluate(results * copies, "length")["length"] for copies in (1, 8))
    assert (often.value, often.low, often.high) == pytest.approx((once.value, once.low, once.high))
    assert "texts=80|groups=10" in often.signature


def test_samples_for_a_lone_prompt_and_results_of_separate_calls_are_independent():
    for results in ([replace(GENERATIONS[0], text=text) for text in TEXTS], [replace(g, id=0) for g in GENERATIONS]):
        assert evaluate(results, "length") == evaluate(TEXTS, "length")
