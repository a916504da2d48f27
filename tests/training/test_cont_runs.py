"""CoNT from files to decoding: the run, the `cont` strategy and the picture."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from runs import At, CrashError, contents, log_of, sentences, write_lines
from tiny_models import build_tokenizer

import penwright as pw
from penwright.objectives.cont import ALPHAS
from penwright.objectives.oracles import overlap

PAIRS = [{"source": text, "target": text.replace(" ", "_")} for text in dict.fromkeys(sentences(40))]
SOURCES = [pair["source"] for pair in PAIRS[:6]]
SHORT = {"max_new_tokens": 12}
pytestmark = pytest.mark.filterwarnings("ignore:Training raised")


@pytest.fixture(scope="module", params=["t5", "bart"])
def run(request, tiny_folder, tmp_path_factory):
    options = {"data": PAIRS, "valid": PAIRS[:12], "steps": 24, "batch_size": 4, "learning_rate": 0.002}
    options |= {"model": tiny_folder(request.param), "device": "cpu", "candidates": 4, "mle_share": 0.8}
    return pw.train("cont", out=tmp_path_factory.mktemp("cont"), **options)


@pytest.fixture(scope="module")
def model(run):
    loaded = pw.load(run)
    loaded.warm_up()
    return loaded


@pytest.fixture(scope="module")
def naive(run):
    """The cosine of a source with a decoder that has read some tokens, and their log-probability."""
    stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(run)
    head = safetensors.torch.load_file(run.folder / "projection.safetensors")

    @torch.no_grad()
    def read(source, tokens):
        inputs = [build_tokenizer()(source)["input_ids"]], [[stock.config.decoder_start_token_id, *tokens]]
        output = stock(torch.tensor(inputs[0]), decoder_input_ids=torch.tensor(inputs[1]), output_hidden_states=True)
        states = output.encoder_last_hidden_state[0], output.decoder_hidden_states[-1][0]
        vectors = [(one @ head["weight"].T + head["bias"]).relu().mean(0) for one in states]
        return torch.cosine_similarity(*vectors, dim=0).item(), output.logits[0, -1].log_softmax(0)

    return read


@pytest.mark.parametrize("form", ["released", "paper"])
def test_cont_reranks_the_beams_by_the_formula(model, naive, form):
    moved = 0
    for source in (pair["source"] for pair in PAIRS):
        beams = model.generate(source, "beam:width=5", samples=5, **SHORT)
        scores, cosines = np.array([(one.score, naive(source, one.tokens[:-1])[0]) for one in beams]).T
        expected = 0.9 * cosines + 0.1 * (np.exp(scores) if form == "paper" else scores / np.abs(scores).sum())
        found = model.generate(source, f"cont:width=5,alpha=0.9,form={form}", samples=5, **SHORT)
        assert [one.tokens for one in found] == [beams[index].tokens for index in np.argsort(-expected)]
        assert [one.score for one in found] == pytest.approx(sorted(expected, reverse=True), abs=1e-4)
        moved += found[0].tokens != beams[0].tokens
    assert moved


@pytest.mark.parametrize("options", ["", ",form=paper", ",every=1", ",every=3"])
def test_alpha_0_is_plain_beam_search(model, options):
    specs = ("beam:width=4,length_penalty=2", f"cont:width=4,length_penalty=2,alpha=0{options}")
    beam, cont = ([one.tokens for one in model.generate(SOURCES, spec, samples=4, **SHORT)] for spec in specs)
    assert cont == beam


def test_every_prunes_a_doubled_beam_by_the_same_formula(model, naive):
    def ranked(beams, read):
        scores = np.array([total / len(path) for path, total in beams])
        cosines = np.array([naive(SOURCES[0], path[:read])[0] for path, _ in beams])
        return [beams[index] for index in np.argsort(-0.95 * cosines - 0.05 * scores / np.abs(scores).mean() / 3)]

    live = [((), 0.0)]
    for length in range(1, 8):
        steps = [(path, total, naive(SOURCES[0], path)[1].tolist()) for path, total in live]
        grown = [((*path, token), total + gain) for path, total, row in steps for token, gain in enumerate(row)]
        grown.sort(key=lambda beam: -beam[1])
        live = grown[:3] if length % 2 else ranked(grown[:6], None)[:3]
    options = {"samples": 3, "max_new_tokens": 7, "end_tokens": []}
    found = model.generate(SOURCES[0], "cont:width=3,alpha=0.95,every=2", **options)
    assert [tuple(one.tokens) for one in found] == [path for path, _ in ranked(live, -1)]
    assert found != model.generate(SOURCES[0], "cont:width=3,alpha=0.95", **options)


def test_alpha_is_the_best_on_validation_data_and_auto_uses_it(run, model):
    pairs, tokenizer = PAIRS[:12], build_tokenizer()
    references = [[tuple(tokenizer(pair["target"])["input_ids"])] for pair in pairs]

    def mean_score(alpha):
        results = model.generate([pair["source"] for pair in pairs], pw.Cont(alpha=alpha), max_new_tokens=50)
        return np.mean(overlap([[tuple(token for token in one.tokens if token > 2)] for one in results], references))

    alpha = json.loads((run.folder / "config.json").read_text())["penwright"]["alpha"]
    assert mean_score(alpha) == pytest.approx(max(map(mean_score, ALPHAS)), abs=1e-3)
    for spec, used in (("auto", alpha), ("cont", alpha), ("cont:alpha=0.35", 0.35)):
        assert pw.parse_strategy(model.generate("a", spec, **SHORT)[0].settings["strategy"]).alpha == used
    assert [row["stage"] for row in log_of(run.folder)][::23] == ["warm-up", "contrast"]


@pytest.mark.parametrize("backend", ["compiled", "eager", "copying"])
def test_embed_gives_the_cosines_of_training(run, naive, backend):
    model = pw.load(run, backend=backend)
    texts = ["a_cat.", "", "the_dog_sees_a_bird."]
    source, vectors = model.embed("a cat.", texts)
    expected = [naive("a cat.", build_tokenizer()(text)["input_ids"])[0] for text in texts]
    assert (vectors @ source).tolist() == pytest.approx(expected, abs=1e-4)


def test_inspect_draws_a_sources_candidates(run, model, run_cli, tmp_path):
    sources, targets = ["a cat.", "a dog.", "a cat."], ["a_cat.", "<b>dog</b>", "one_cat."]
    files = ["--input", write_lines(tmp_path / "s.txt", sources), "--target", write_lines(tmp_path / "t.txt", targets)]
    [found] = run_cli("inspect", "--model", run, *files, "--json", "--report", tmp_path / "page.html").rows
    rows = {one["text"]: one for one in found["candidates"]}
    assert [(rows[text]["kind"], rows[text]["score"]) for text in targets[::2]] == [("reference", 1)] * 2
    assert (rows[targets[1]]["kind"], rows[targets[1]]["score"]) == ("from the batch", 0)
    assert "own sample" in {one["kind"] for one in rows.values()}
    source, vectors = model.embed("a cat.", list(rows))
    assert [one["cosine"] for one in rows.values()] == pytest.approx((vectors @ source).tolist(), abs=1e-4)
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;dog" in page
    assert 'fill-opacity="0.0"' in page


def test_the_head_is_trained_further_by_cont_and_dropped_by_others(run, train, tmp_path):
    options = {"model": run, "data": PAIRS, "steps": 1, "learning_rate": 1e-9}
    further = pw.load(train("naive-cl:mle_share=0", **options))
    np.testing.assert_allclose(further.projection.weight, pw.load(run).projection.weight, atol=1e-6)
    assert further.generate("a", **SHORT)[0].settings["strategy"].startswith("beam")
    assert pw.load(train(out="mle", **options)).projection is None
    (shutil.copytree(run, tmp_path / "copy") / "projection.safetensors").unlink()
    with pytest.warns(UserWarning, match="lacks its projection"):
        assert pw.load(tmp_path / "copy").generate("a", **SHORT)[0].settings["strategy"].startswith("beam")


@pytest.mark.parametrize("objective", ["cont:candidates=4", "claps", "dropout-cl"])
def test_resuming_is_exact(train, objective):
    options = {"family": "t5", "data": PAIRS, "valid": PAIRS[:2], "steps": 6, "batch_size": 3, "precision": "bfloat16"}
    for step in (2, 4, 5):
        with pytest.raises(CrashError):
            train(objective, save_every=1, watcher=At(step + 1), **options)
    found, expected = (contents(train(objective, out=name, **options).folder) for name in ("run", "whole"))
    assert [path.name for path in expected if found[path] != expected[path]] in (
        ["log.jsonl", "run.json"],
        ["run.json", "log.jsonl"],
    )


def test_the_warm_up_and_the_contrast_end_when_validation_stops_improving(train):
    options = {"family": "t5", "data": PAIRS[:2], "valid": PAIRS[2:8], "validate_every": 1, "learning_rate": 0.03}
    log = log_of(train("naive-cl:stop_early=true", steps=400, **options).folder)
    for stage, part in (("warm-up", "valid_loss"), ("contrast", "valid_contrastive")):
        losses = [row[part] for row in log if row["stage"] == stage]
        assert losses.index(min(losses)) == len(losses) - 4


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"a.src": "x\ny\nx", "a.tgt": "1\n2\n3"}, "--target a.tgt"),
        ({"a.csv": 'mr,ref\n"x",1\ny,2\nx,3\n'}, "--field mr --target-field ref"),
        ({"a.jsonl": '{"source": "x", "target": ["1", "3"]}\n{"source": "y", "target": "2"}'}, "--target-field target"),
    ],
)
def test_each_usual_layout_runs_from_training_to_scores(run_cli, tiny_folder, tmp_path, monkeypatch, files, arguments):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    given, kind = [next(iter(files)), *arguments.split()], "--source" if len(files) == 2 else "--data"
    trained = run_cli("train", "cont", "--model", tiny_folder("bart"), kind, *given, "--steps", 2, "--out", "run")
    assert "alpha is 0.5" in trained.err
    rows = run_cli(
        "generate", "--model", "run", "--input", *given, "--output", "o.jsonl", "--json", "--max-new-tokens", 5
    ).rows
    assert [(row["prompt"], row["references"]) for row in rows] == [("x", ["1", "3"]), ("y", ["2"])]
    assert "refs=1-2" in run_cli("evaluate", "o.jsonl", "--metric", "chrf", "--json").rows[0]["chrf"]["signature"]


def test_a_source_without_a_reference_keeps_its_place_and_its_id(run_cli, tiny_folder, tmp_path):
    (path := tmp_path / "a.csv").write_text("id,prompt,ref\nk,x,1\nl,y,\nm,z,3\n")
    rows = run_cli("generate", "--model", tiny_folder("t5"), "--input", path, "--target-field", "ref", "--json").rows
    assert [(row["id"], row.get("references", [])) for row in rows] == [("k", ["1"]), ("l", []), ("m", ["3"])]


def test_validation_has_negatives_though_a_source_has_many_references(train):
    valid = [{"source": source, "target": sentences(8, seed)} for seed, source in enumerate(SOURCES)]
    assert train("naive-cl", family="t5", data=PAIRS, valid=valid).untrained["contrastive"] > 1


def test_a_head_that_was_never_trained_is_not_saved(train):
    assert pw.load(train("cont", family="t5", data=PAIRS, steps=1)).projection is None


def test_mistakes_are_explained(train, tiny):
    with pytest.raises(pw.OptionError, match=r"no similarity head\. Train one"):
        tiny("t5").generate("a", "cont")
    with pytest.raises(pw.OptionError, match="temperature does not apply"):
        pw.CoNT(temperature=1)
    with pytest.raises(pw.OptionError, match="encoder-decoder models"):
        train("cont")
    with pytest.raises(pw.InputError, match=r"has 2 rows but .* has 1"):
        train("cont", family="t5", source=["a", "b"], target=["c"])
    with pytest.raises(pw.OptionError, match="Did you mean 'bleu'"):
        train("cont:oracle=blue", family="t5", data=PAIRS)
    with pytest.raises(pw.OptionError, match="no finite score"):
        train("cont", family="t5", data=PAIRS, oracle=lambda *_: float("nan"))
