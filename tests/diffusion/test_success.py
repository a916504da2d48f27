import functools
import json
import shutil

import numpy as np
import pytest
from diffusion_runs import rule_tagger, save_masked_lm
from runs import write_lines

import penwright as pw
from penwright.data.places import places
from penwright.data.trees import Parse, parse_tree
from penwright.defaults import PARSER_FILE
from penwright.engine.charts import best_spans
from penwright.engine.parser import word_starts
from penwright.metrics.projection import phrases_of

TREES = {
    "the cat sees a dog.": "(ROOT (S (NP (D the) (N cat)) (VP (V sees) (NP (D a) (N dog))) (. .)))",
    "birds sees the red bank.": "(ROOT (S (NP (N birds)) (VP (V sees) (NP (D the) (A red) (N bank))) (. .)))",
    "near the river": "(ROOT (PP (P near) (NP (D the) (N river))))",
}


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parser")
    options = {"steps": 80, "learning_rate": 5e-3, "dropout": 0, "hold_out": 0, "precision": "float32"}
    return pw.train(
        "parser", model=save_masked_lm(folder / "bert"), data=[*TREES.values()], out=folder / "run", **options
    ).folder


def score(texts, metric, control, **options):
    [found] = pw.evaluate(texts, pw.parse_metric(metric, **options), controls=control).values()
    return found.value


def test_a_parser_learns_its_trees_and_parses_each_sentence_apart(parser):
    *alone, empty, joined = pw.annotator(parser).trees([*TREES, " ", "the cat sees a dog. Near the river"])
    assert alone == [*map(parse_tree, TREES.values())]
    assert (empty, joined.spans) == (([], {}), alone[0].spans | {(6, 8): "PP", (7, 8): "NP"})


def test_a_parser_is_opened_once_and_again_when_it_is_written_over(parser, tmp_path):
    folder = shutil.copytree(parser, tmp_path / "parser")
    assert pw.annotator(folder) is pw.annotator(folder)
    (folder / PARSER_FILE).write_text('{"format": 1}')
    with pytest.raises(pw.ModelError, match="Cannot open the parser"):
        pw.annotator(folder)


def test_a_text_past_the_parsers_window_keeps_its_words(parser):
    [found] = pw.annotator(parser).trees(["cats \u200b " * 150])
    assert len(found.words) == 300


def test_trees_and_spans_are_judged_by_the_parse(parser):
    text = ["the cat sees a dog."]
    assert score(text, "tree-f1", {"tree": "(S (NP * *) (VP * (NP * *)) *)"}, parser=parser) == 100
    assert score(text, "tree-f1", {"tree": "(S (NP *) (VP * * (NP * *)) *)"}, parser=parser) == 50
    assert score(text, "span-match", {"span": ["3:4:np", "3:4:PP", "2:4:VP", "4:9:NP"]}, parser=parser) == 50


def test_tags_are_judged_at_their_places_from_the_start_of_the_prompt(tmp_path):
    tagger = rule_tagger(tmp_path / "tagger", {"is": "AUX", "n't": "PART", ".": "PUNCT"})
    assert [*pw.annotator(tagger).tags(["It  isn't 5.5."])] == [["NOUN", "AUX", "PART", "PART", *["NOUN"] * 3, "PUNCT"]]
    metric, control = pw.parse_metric("pos-match", tagger=tagger), {"pos": "NOUN * NOUN VERB PUNCT NOUN"}
    [found] = pw.evaluate(["red wine."], metric, sources=["It is"], controls=control).values()
    assert found.value == 60


def test_a_value_counts_as_whole_words_unless_the_papers_rule_is_asked_for():
    texts = ["Highly rated, at £20 - 25.", "It is HIGH.", "Anything."]
    controls = [{"rating": "high", "price": "£20-25"}, {"rating": "high", "mine": len}, None]
    assert [score(texts, spec, controls) for spec in ("content-match", "content-match:words=false")] == [75, 100]


def test_a_value_in_the_source_does_not_count():
    [found] = pw.evaluate("Nothing.", "content-match", sources=["food[Thai]"], controls={"food": "Thai"}).values()
    assert found.value == 0


def test_a_token_belongs_to_the_word_of_its_first_letter():
    assert word_starts([" It", "  is", "n't"], [(0, 3), (3, 4), (4, 8), (8, 9), (9, 10)]).tolist() == [0, 2, 3, 5]


def test_a_baseline_is_judged_by_the_controls_of_the_results(run_cli, diffusion_folder, tmp_path):
    asked = ("--control", "phrase=red bird", "--length", 4, "--samples", 3, "--output", ours := tmp_path / "ours.jsonl")
    run_cli("generate", "--model", diffusion_folder("d3pm:tokenizer=words"), *asked)
    theirs = write_lines(tmp_path / "theirs.txt", ["a red bird", "one two three four", "no"])
    metrics = ("--metric", "content-match", "--metric", "length-match", "--metric", "length-match:within=1")
    found = json.loads(run_cli("evaluate", ours, "--baseline", theirs, *metrics, "--json").out)
    assert [(one["value"], round(one["baseline"]["value"])) for one in found.values()] == [
        (100, 33),
        (100, 33),
        (100, 67),
    ]


@pytest.mark.parametrize(
    ("metric", "control", "complaint"),
    [
        ("content-match", None, "no text has such a control"),
        ("content-match", [{}, {}], "one for each of the 1 outputs"),
        ("tree-f1", None, "name its judge"),
        ("span-match:parser=nowhere", {"span": "0:1:NP"}, "neither a run of `train parser` nor"),
        ("pos-match", {"span": "1"}, "example 1: span='1'"),
    ],
)
def test_what_cannot_be_judged_is_refused(metric, control, complaint):
    with pytest.raises(pw.PenwrightError, match=complaint):
        pw.evaluate("a text", metric, controls=control)


@pytest.mark.parametrize("seed", range(8))
def test_the_best_spans_are_those_of_a_naive_search_and_survive_brackets(seed):
    @functools.cache
    def best(first, last):
        inside = max((best(first, cut) + best(cut + 1, last) for cut in range(first, last)), default=0)
        return inside + max(0, gains[first, last])

    gains = np.random.default_rng(seed).normal(size=(seed + 1, seed + 1))
    found = [*best_spans(gains)]
    assert sum(gains[span] for span in found) == pytest.approx(best(0, seed))
    tree = Parse.of(["(", *"abcdefg"][: seed + 1], [(*span, label) for span in found for label in ("S", "NP")])
    assert parse_tree(str(tree), ("S", "NP", "X")) == (tree.words, dict.fromkeys(found, "S::NP"))


def test_phrases_follow_from_dependencies():
    import spacy.tokens

    words = places("The pub near us is serving very good food.")
    doc = spacy.tokens.Doc(
        spacy.blank("en").vocab,
        words,
        heads=[1, 5, 1, 2, 5, 5, 7, 8, 5, 5],
        deps=["det", "nsubj", "prep", "pobj", "aux", "ROOT", "advmod", "amod", "dobj", "punct"],
        pos=["DET", "NOUN", "ADP", "PRON", "AUX", "VERB", "ADV", "ADJ", "NOUN", "PUNCT"],
    )
    wanted = "(S (NP (NP * *) (PP * (NP *))) (VP * (VP * (NP (ADVP *) * *))) *)"
    assert Parse.of(words, phrases_of(doc)).spans == parse_tree(wanted, ("NP", "ADVP")).spans
