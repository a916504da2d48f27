import json
import shutil

import numpy as np
import pytest
import torch
from dense_diffusion import untrained
from diffusion_runs import rule_tagger, train_diffusion
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import log_of, weights_of, write_lines

import penwright as pw
from penwright.data.labels import read_attributes, read_tags, read_trees
from penwright.data.trees import parse_tree

WORLD = [
    ("cats eat fish", "animal[cat], food[fish]", "NOUN VERB NOUN", "(S (NP (N cats)) (VP (V eat) (NP (N fish))))"),
    ("dogs eat meat", "animal[dog], food[meat]", "NOUN VERB NOUN", "(S (NP (N dogs)) (VP (V eat) (NP (N meat))))"),
    ("big cats sleep", "animal[cat]", "ADJ NOUN VERB", "(S (NP (A big) (N cats)) (VP (V sleep)))"),
    ("big dogs sleep", "animal[dog]", "ADJ NOUN VERB", "(S (NP (A big) (N dogs)) (VP (V sleep)))"),
]
ROWS = [dict(zip(("text", "mr", "upos", "tree"), row, strict=True)) for row in WORLD] * 8
SPEC = "ddpm:steps=40,variance=small"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, quick = tmp_path_factory.mktemp("controlled"), {"batch_size": 32, "learning_rate": 5e-3, "data": ROWS}
    train_diffusion("diffusion-lm:dimensions=8", folder, tokenizer="words", steps=300, **quick)
    before = weights_of(folder)
    for spec in ("attribute,labels=mr", "pos", "syntax"):
        train_diffusion(f"control:kind={spec},width=64,layers=1", None, model=folder, steps=100, **quick)
    torch.testing.assert_close(weights_of(folder), before)
    return folder


@pytest.fixture
def model(run):
    return pw.load(run, device="cpu")


@pytest.mark.parametrize(("guide", "fluency"), [("", 0.3), (",guide=sign", 0.001), (",guide=adagrad", 0.001)])
def test_each_control_steers_alone_and_with_others_in_one_batch(model, guide, fluency):
    wanted = [
        ({"animal": "cat"}, {0, 2}),
        ({"Food": "MEAT"}, {1}),
        ({"pos": "ADJ NOUN *"}, {2, 3}),
        ({"tree": "(S (NP *) (VP * (NP *)))"}, {0, 1}),
        ({"span": "0:1:NP", "animal": "dog"}, {3}),
        ({"pos": "NOUN VERB NOUN", "animal": "cat"}, {0}),
    ]
    found = model.generate(None, SPEC + guide, control=[one for one, _ in wanted], fluency=fluency, samples=12, seed=0)
    for index, (_, texts) in enumerate(wanted):
        assert sum(out.text in [WORLD[text][0] for text in texts] for out in found if out.id == index) >= 10


@pytest.mark.parametrize("guide", ["gradient", "sign"])
def test_a_text_without_a_control_is_sampled_freely_beside_one_that_has_one(model, guide):
    free = model.generate(None, SPEC, samples=4, seed=0, trace=True)
    mixed = model.generate(
        None, f"{SPEC},guide={guide}", control=[{}, {"animal": "cat"}], samples=4, seed=0, trace=True
    )
    assert [out.trace for out in mixed[:4]] == [out.trace for out in free] != [out.trace for out in mixed[4:]]


@pytest.mark.parametrize("spec", ["ddpm:steps=200,variance=small", "ddim:steps=200"])
def test_an_exact_scorer_gives_the_known_conditional(spec):
    """With a head of zeros, the denoiser is the exact one for four tokens that are equally likely."""
    options = {"scale": 1, "output": "softmax", "self_conditioning": False, "stagger": False}
    diffusion, likelihood = untrained("analog-bits", options, size=4, length=8), torch.tensor([0.6, 0.25, 0.1, 0.05])
    for weight in diffusion.denoiser.head.parameters():
        torch.nn.init.zeros_(weight)

    def scorer(latent):
        return (latent.log_chances + likelihood.log()).logsumexp(1).sum()

    found = pw.DiffusionModel("", diffusion).generate(None, spec, control={"mine": scorer}, samples=60, seed=0)
    assert np.bincount([token for out in found for token in out.tokens]) / 480 == pytest.approx(likelihood, abs=0.06)
    assert found[0].settings["control"] == {"mine": {"scorer": "scorer"}}


def test_controls_join_gaps_and_a_length_on_the_command_line(run_cli, run, tmp_path):
    common = ("generate", "--model", run, "--strategy", SPEC, "--fluency", 0.3, "--seed", 0)
    assert run_cli(*common, "--infill", "big ___", "--length", 3, "--control", "animal=dog").out == "big dogs sleep\n"
    rows = [json.dumps({"prompt": "", "control": {"animal": animal}}) for animal in ("dog", "cat")]
    found = run_cli(
        *common, "--input", write_lines(tmp_path / "in.jsonl", rows), "--control", "pos=NOUN VERB NOUN", "--json"
    )
    assert [row["text"] for row in found.rows] == ["dogs eat meat", "cats eat fish"]


@pytest.mark.parametrize(
    ("control", "complaint"),
    [
        ({"colour": "red"}, "The choices are: animal, food, length, phrase, pos, tree, span"),
        ({"food": "rice"}, "value of food 'rice'.* The choices are: fish, meat"),
        ({"food": ""}, "value of food"),
        ({"pos": "NOUN VRB"}, "Did you mean 'VERB'"),
        ({"pos": "NOUN " * 4}, "writes from 1 to 3"),
        ({"pos": "NOUN VERB", "tree": "(S * * *)"}, "They must agree"),
        ({"pos": "NOUN VERB", "span": "1:2:VP"}, "only 2"),
        ({"tree": "(S (NP *) (VP * *)"}, "lacks 1 closing"),
        ({"tree": "(S (XP * *) *)"}, "The choices are: NP, S, VP"),
        ({"span": "2:1:NP"}, "FIRST:LAST:LABEL"),
        ({"span": "0:7:NP"}, "writes at most 3"),
        ({"length": "few"}, "a number of words"),
        ({"mine": lambda latent: torch.ones(1, requires_grad=True)}, "depends on the vectors"),
        ({"mine": lambda latent: 1.0}, "one number that torch can differentiate"),
    ],
)
def test_a_bad_control_is_refused_with_the_choices(model, control, complaint):
    with pytest.raises(pw.PenwrightError, match=complaint):
        model.generate(control=control)


def test_a_classifier_serves_only_the_run_that_it_was_trained_on(run, diffusion_folder, tmp_path):
    other = shutil.copytree(diffusion_folder("diffusion-lm"), tmp_path / "other")
    with pytest.raises(pw.InputError, match="has no pos control"):
        pw.load(other).generate(control={"pos": "NOUN"})
    shutil.copytree(run / "controls", other / "controls")
    with pytest.raises(pw.ModelError, match="another run's vectors"):
        pw.load(other).generate(control={"pos": "NOUN"})
    with pytest.raises(pw.OptionError, match="give no --out"):
        train_diffusion("control:kind=pos", tmp_path, model=run, data=ROWS)


def test_equal_vectors_for_other_words_are_another_runs(tmp_path):
    for name, text in (("ours", "a b c"), ("theirs", "x y z")):
        train_diffusion("analog-bits", tmp_path / name, data=[text] * 4, tokenizer="words", steps=1)
    train_diffusion(
        "control:kind=pos", None, model=tmp_path / "ours", data=[{"text": "a b", "pos": "A B"}] * 4, steps=1
    )
    shutil.copytree(tmp_path / "ours/controls", tmp_path / "theirs/controls")
    with pytest.raises(pw.ModelError, match="another run's vectors"):
        pw.load(tmp_path / "theirs").generate(control={"pos": "A"})


def test_an_absorbing_run_chooses_among_samples(tmp_path):
    quick = {"batch_size": 32, "learning_rate": 5e-3, "data": ROWS}
    train_diffusion("d3pm", tmp_path, tokenizer="words", steps=80, **quick)
    train_diffusion("control:kind=attribute,labels=mr,width=64,layers=1", None, model=tmp_path, steps=30, **quick)
    model, asked = pw.load(tmp_path), {"control": {"food": "meat"}, "samples": 12, "seed": 0}
    assert pw.evaluate(model.generate(None, "unmask", **asked), "content-match")["content-match"].value == 100
    alone = model.generate(None, "unmask:candidates=1", **asked)
    assert [out.text for out in alone] == [out.text for out in model.generate(None, "unmask", samples=12, seed=0)]
    assert pw.evaluate(alone, "content-match")["content-match"].value < 70
    with pytest.raises(pw.InputError, match="has no vectors to move"):
        model.generate(control={"mine": lambda latent: latent.vectors.sum()})


def test_candidates_are_chosen_by_a_scorer_where_its_gradient_moves_nothing(model):
    [meat] = model.diffusion.vocabulary.given(" meat")
    control = {"mine": lambda latent: latent.log_chances[:, meat].max()}
    found = model.generate(None, f"{SPEC},candidates=24", control=control, fluency=1e6, samples=3, seed=0)
    assert [out.text for out in found] == ["dogs eat meat"] * 3


def test_the_place_of_a_phrase_is_the_likeliest(model):
    found = model.generate(None, f"{SPEC},widths=24", control=[{"phrase": "fish"}, {"phrase": "big dogs"}], seed=0)
    assert (found[0].text.split()[2], found[1].text.split()[:2]) == ("fish", ["big", "dogs"])


def test_a_control_learns_from_plain_text_through_a_labeller(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("controls"))
    tagger = rule_tagger(tmp_path / "tagger", {"big": "ADJ", "eat": "VERB", "sleep": "VERB"})
    options = {"batch_size": 32, "learning_rate": 5e-3, "steps": 100, "data": [row["text"] for row in ROWS]}
    train_diffusion("control:kind=pos,width=64,layers=1", None, model=folder, labeller=str(tagger), **options)
    found = pw.load(folder).generate(None, SPEC, control={"pos": "ADJ NOUN VERB"}, fluency=0.3, samples=12, seed=0)
    assert sum(out.text.startswith("big") for out in found) >= 11


@pytest.mark.parametrize("spec", ["attribute,labels=mr", "pos", "syntax"])
def test_a_control_trains_in_bfloat16(run, spec, tmp_path):
    losses = []
    for precision in ("float32", "bfloat16"):
        folder = shutil.copytree(run, tmp_path / precision, ignore=shutil.ignore_patterns("controls"))
        result = train_diffusion(f"control:kind={spec}", None, model=folder, data=ROWS, precision=precision)
        losses.append(log_of(result.folder)[0]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


def test_a_penn_tree_loses_its_root_tags_functions_and_traces(tmp_path):
    lines = [
        "( (S (NP-SBJ (-NONE- *T*))",
        "  (VP (VB Do) (RB n't) (NP (-LRB- -LRB-) (NN go) (-RRB- -RRB-)))) )",
        "",
        "(ROOT (X (Y a)))",
    ]
    first, second = read_trees(write_lines(tmp_path / "trees.mrg", lines), None, "utf-8")
    assert ("".join(first.words), first.spans) == (" Don't (go)", {(0, 4): "S::VP", (2, 4): "NP"})
    assert (second.place.endswith("line 4"), second.spans) == (True, {(0, 0): "X"})


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["(", "(", ")", ")", "S", "a", " ", "-NONE-"]), max_size=14).map(" ".join))
def test_any_brackets_are_parsed_or_refused(text):
    try:
        words, spans = parse_tree(text)
    except pw.InputError:
        return
    assert text.count("(") == text.count(")")
    assert all(0 <= first <= last < len(words) for first, last in spans)


def test_conllu_keeps_its_spacing(tmp_path):
    rows = [("1-2", "Don't", "_", "_"), ("1", "Do", "AUX", "_"), ("2", "n't", "PART", "_")]
    rows += [("3", "go", "VERB", "SpaceAfter=No"), ("3.1", "gone", "VERB", "_"), ("4", "!", "PUNCT", "_")]
    lines = [
        "# text = Don't go!",
        *(f"{n}\t{word}\t_\t{tag}" + "\t_" * 5 + f"\t{misc}" for n, word, tag, misc in rows),
        "",
    ]
    found = list(read_tags(write_lines(tmp_path / "tags.conllu", lines * 2), None, None, "utf-8"))
    assert [("".join(one.words), one.tags) for one in found] == [(" Don't go!", ["AUX", "PART", "VERB", "PUNCT"])] * 2


def test_attributes_come_from_columns_or_from_slots():
    rows = [{"text": "a", "mr": "name[The Mill], price range[£20-25]", "stars": 0}, {"text": "b", "mr": ""}]
    found = [one.attributes for one in read_attributes(rows, None, ["mr", "stars"], "utf-8")]
    assert found == [{"name": "The Mill", "price range": "£20-25", "stars": "0"}, {}]
    cells = [{"food": "Thai"}, float("nan"), "Acme [UK]", "name[A] food[B]"]
    found = [one.attributes for one in read_attributes([{"text": "a", "mr": cell} for cell in cells], None, ["mr"], "")]
    assert found == [{"food": "Thai"}, {}, {"mr": "Acme [UK]"}, {"name": "A", "food": "B"}]
    with pytest.raises(pw.InputError, match="no field 'star'"):
        list(read_attributes(rows, None, ["star"], "utf-8"))


def test_compare_takes_a_control_for_each_text(model):
    controls = [{"pos": "NOUN VERB NOUN", "animal": animal} for animal in ("cat", "dog", "cat", "dog")]
    [system] = pw.compare(None, SPEC, models=model, control=controls, fluency=0.3, metrics="length").systems
    assert system.texts == ["cats eat fish", "dogs eat meat"] * 2
