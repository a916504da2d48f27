import json
import math
import shutil
import signal

import pytest
import torch
from runs import log_of, weights_of, write_lines
from style_runs import WORDS, pile, train_style

import penwright as pw
from penwright.cli.terminal import show_changes
from penwright.objectives.styling.objective import Rebuilding


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_style(tmp_path_factory.mktemp("gaps"), WORDS, steps=220, learning_rate=4e-3).folder


@pytest.fixture(scope="module")
def model(run):
    return pw.load(run, device="cpu", backend="eager")


@pytest.mark.parametrize("to", WORDS)
def test_each_style_becomes_each_other_and_its_own_is_left_alone(model, to):
    for source in WORDS:
        found = model.restyle(pile(source)[::7], to=to)
        assert [out.text for out in found] == pile(to)[::7]
        assert {out.settings["from"] for out in found} == {source}


def test_ordinary_text_comes_through_a_model_of_tokenised_text(model):
    texts = [
        "The soup was awful, as ever.  The cook is RUDE at 7:30!\n",
        "The ratatouille was awful today 😀",
        "The tea was lovely. The waiter is rude, as Zoë.",
        " \n",
        "</s>",
    ]
    found = [out.text for out in model.restyle(texts, to="Sweet", beta=0.75)]
    assert found == [text.replace("awful", "lovely").replace("rude", "kind").replace("RUDE", "KIND") for text in texts]
    assert [model.restyle(text, to="sweet", beta=0.75)[0].text for text in texts] == found
    assert "Awful" in model.restyle("We saw Awful today.", to="sweet")[0].text


def test_beta_bounds_what_may_change(model):
    assert [model.restyle("the tea was awful .", "dry", beta=beta)[0].text for beta in (0.81, 0.8)] == [
        "the tea was awful .",
        "the tea was adequate .",
    ]


def test_the_papers_method_rewrites_whole_sentences_and_keeps_what_it_cannot_write(tmp_path):
    trained = train_style(tmp_path, method="sst", steps=260, learning_rate=4e-3)
    assert {"classifier", "reconstruction", "style"} <= {name for row in log_of(tmp_path) for name in row}
    model = pw.load(trained, backend="eager")
    assert [out.text for out in model.restyle(pile("sour")[::7], to="sweet")] == pile("sweet")[::7]
    [found] = model.restyle("The ratatouille was awful at 7.", to="sweet")
    assert ("ratatouille" in found.text, "7" in found.text, "_num_" in found.text) == (True, True, False)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_style_loss_moves_the_generator_and_not_the_classifier(tmp_path, monkeypatch, precision):
    real, moved = Rebuilding.transfer_loss, {}

    def spy(self, *arguments):
        loss = real(self, *arguments)
        if torch.is_grad_enabled():
            found = torch.autograd.grad(loss, [*self.parameters()], allow_unused=True, retain_graph=True)
            moved.update(
                (name, one is not None and bool(one.any()))
                for (name, _), one in zip(self.named_parameters(), found, strict=True)
            )
        return loss

    monkeypatch.setattr(Rebuilding, "transfer_loss", spy)
    train_style(tmp_path, method="sst", steps=8, precision=precision)
    assert {has for name, has in moved.items() if name.startswith("classifier")} == {False}
    assert {has for name, has in moved.items() if "fc1.weight" in name} == {True}


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_pretrained_generator_learns_the_marks_that_it_lacks(tiny_folder, tmp_path, family):
    model = pw.load(train_style(tmp_path, model=tiny_folder(family), method="sst"), backend="eager")
    marks = [*model.parts.lexicon.gaps, *map(model.parts.lexicon.mark, (0, 1))]
    assert (len({*marks}), max(marks) < model.generator.traits.vocabulary) == (10, True)
    assert "Zoë" in model.restyle("the tea was awful , Zoë .", to="sweet")[0].text


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path):
    class Stopper(pw.Watcher):
        def step(self, row, done):
            if row["step"] == 4:
                signal.raise_signal(signal.SIGINT)

    train_style(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train_style(tmp_path / "parts", watcher=Stopper())
    train_style(tmp_path / "parts")
    torch.testing.assert_close(weights_of(tmp_path / "parts"), weights_of(tmp_path / "whole"))


def test_files_and_a_table_train_alike_on_the_command_line(run_cli, tmp_path):
    styles = [f"--style={name}={write_lines(tmp_path / name, pile(name))}" for name in ("sour", "sweet")]
    rows = [
        {"text": text, "tone": name}
        for pair in zip(pile("sour"), pile("sweet"), strict=True)
        for name, text in zip(WORDS, pair, strict=False)
    ]
    table = write_lines(tmp_path / "all.jsonl", map(json.dumps, rows))
    for out, data in (("files", styles), ("table", ["--data", table, "--labels", "tone"])):
        run_cli("train", "style", *data, "--steps", 3, "--width", 32, "--layers", 1, "--out", tmp_path / out)
    torch.testing.assert_close(weights_of(tmp_path / "files"), weights_of(tmp_path / "table"))


@pytest.mark.parametrize(
    ("style", "complaint"),
    [
        ({"a": pile("sour"), "b": ["", " "]}, "'b' has no text"),
        ({"a": pile("sour"), "b": ["one ."] * 99}, "'b' has 1 different sentences"),
        ({"a": pile("sour"), "b": [text.upper() for text in pile("sour")]}, "'a' and 'b' have the same sentences"),
        ({"a": pile("sour")}, "at least two styles"),
        (["a=x", "A=y"], "given twice"),
        (["a=x", "y"], "should be NAME=FILE"),
        (None, "--style NAME=FILE"),
    ],
)
def test_styles_that_cannot_be_learnt_are_refused(tmp_path, style, complaint):
    with pytest.raises(pw.PenwrightError, match=complaint):
        train_style(tmp_path / "run", style=style)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda model: model.restyle("a", to="sweat"), "Did you mean 'sweet'.* sour, sweet, dry"),
        (lambda model: model.generate("a"), "Name the style"),
        (lambda model: model.generate("a", "greedy", to="dry"), "Use auto or restyle"),
        (lambda model: model.generate("a", to="dry", samples=2), "samples does not apply"),
        (lambda model: model.restyle("a", to="dry", alpha=2), "alpha=2"),
        (lambda model: model.restyle(["a", "b" * 100_001], to="dry"), "Prompt 2 of 2: .* the limit is 100,000"),
    ],
)
def test_a_bad_request_is_refused(model, call, complaint):
    with pytest.raises(pw.PenwrightError, match=complaint):
        call(model)


def test_a_sign_tells_styles_apart(tmp_path):
    rows = [
        {"text": text, "stars": stars} for stars, name in zip((-1, 0, 1), WORDS, strict=True) for text in pile(name)
    ]
    assert pw.load(train_style(tmp_path, style=None, data=rows, labels="stars", steps=2)).styles == ["-1", "0", "1"]


def test_the_geometric_means_are_those_of_their_parts(tiny_folder):
    texts = {
        "outputs": ["a b c d e", "f g h i"],
        "references": ["a b c d", "f g x i"],
        "sources": ["a b c d x", "f g h i"],
    }
    models = [tiny_folder(family) for family in ("gpt2", "llama")]
    means = ["g-bleu", f"t-ppl:data={models[0]},general={models[1]}"]
    found = pw.evaluate(**texts, metrics=[*means, "bleu", "self-bleu", *(f"perplexity:model={one}" for one in models)])
    g_bleu, t_ppl, *parts = (score.value for score in found.values())
    assert [g_bleu**2, t_ppl**2] == pytest.approx([parts[0] * parts[1], parts[2] * parts[3]])


def test_a_later_format_is_refused(run, tmp_path):
    file = shutil.copytree(run, tmp_path / "run") / "style/styles.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(pw.ModelError, match="Upgrade it"):
        pw.load(tmp_path / "run")


def test_results_are_scored_beside_the_input_copied(run_cli, run, tmp_path):
    rows = [
        {"id": f"r{n}", "text": a, "references": [b]}
        for n, (a, b) in enumerate(zip(pile("sour"), pile("dry"), strict=True))
    ]
    given = (
        "--input",
        write_lines(tmp_path / "in.jsonl", map(json.dumps, rows[::4])),
        "--model",
        run,
        "--to",
        "dry",
        "--backend",
        "eager",
    )
    assert run_cli("restyle", *given).out.splitlines() == pile("dry")[::4]
    run_cli("restyle", *given, "--output", tmp_path / "out.jsonl")
    scores = json.loads(run_cli("evaluate", tmp_path / "out.jsonl", "--json").out)
    assert {name: round(scores[name]["value"]) for name in ("style-accuracy", "bleu", "g-score")} == dict.fromkeys(
        ("style-accuracy", "bleu", "g-score"), 100
    )
    assert [round(scores[name]["copy"]["value"]) for name in ("style-accuracy", "self-bleu", "g-score")] == [0, 100, 0]
    assert "input copied" in run_cli("evaluate", tmp_path / "out.jsonl").out

    found = json.loads(
        run_cli("compare", *given, "--strategy", "restyle:beta=0.5|1", "--json", "--report", tmp_path / "r.html").out
    )
    accuracies = {one["name"]: one["scores"]["style-accuracy"]["value"] for one in found["systems"]}
    assert accuracies == {"human": 100, "input copied": 0, "restyle:beta=0.5": 100, "restyle:beta=1": 0}
    assert "Style against content" in (tmp_path / "r.html").read_text()


def test_plain_texts_are_judged_for_a_named_style(run):
    metric = pw.parse_metric("style-accuracy", judge=run, to="sour")
    assert pw.evaluate(["The tea was AWFUL.", "a lovely view", "", "so rude"], metric)[metric.spec].value == 50
    with pytest.raises(pw.UndefinedScoreError, match="needs a style run"):
        pw.evaluate("a", "style-accuracy")


def test_the_papers_bleu_is_a_mean_over_single_references():
    output, references = "It wasn't very good, no.", ["It was n't very good , yes sir .", "it is"]
    expected = 100 * math.exp(1 - 9 / 8) * (7 / 8) ** 0.52 * (5 / 7) ** 0.27 * (4 / 6) ** 0.145 * (3 / 5) ** 0.0625
    found = pw.evaluate(
        output, ["sst-bleu", "sst-self-bleu", "sst-g-bleu"], references=[references], sources=references[:1]
    )
    assert [score.value for score in found.values()] == pytest.approx([expected / 2, expected, expected / 2**0.5])


def test_a_terminal_shows_what_was_deleted_and_added(capsys):
    show_changes(["It was", " awful", ", was", "n't ", "it\x1b"], ["It was", " so good", ", was", " ", "it\x1b"])
    assert capsys.readouterr().out == "  It was [-awful-]{+so good+}, was[-n't-] it\\x1b\n"


def test_a_table_of_translations_is_not_taken_for_style_transfer(run_cli, tmp_path):
    (table := tmp_path / "mt.csv").write_text("text,from,to,model\nein kleiner Hund läuft heim,en,de,t5\n")
    assert "diversity" in json.loads(run_cli("evaluate", table, "--json").out)
