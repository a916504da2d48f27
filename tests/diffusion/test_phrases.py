import pytest

import penwright as pw


@pytest.mark.parametrize("spec", ["d3pm", "d3pm:tokenizer=characters", "diffusion-lm:tokenizer=words", "bert"])
@pytest.mark.parametrize(("prompt", "length"), [("", None), ("", 3), ("", 6), ("the dog", 4), ("___ cat ___", 6)])
def test_phrases_stand_in_every_text_of_exactly_its_length(diffusion_folder, spec, prompt, length):
    model, control = pw.load(diffusion_folder(spec)), {"phrase": ["red bird", "the"]}
    sampler = "ddim:steps=3,widths=2" if "lm" in spec else "unmask:steps=3,widths=2"
    found = model.generate(prompt, sampler, control=control, length=length, samples=6, seed=0)
    assert all("red bird" in out.text and "the" in out.text for out in found)
    assert length is None or {len(out.text.split()) for out in found} == {length}
    assert pw.evaluate(found, "content-match")["content-match"].value == 100


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"length": 1}, "With its phrases the text has 2 words"),
        ({"max_new_tokens": 1}, "at least 2 new tokens"),
        ({"infill": "the cat___"}, "a gap with a space before it"),
        ({"control": {"phrase": "red zebra"}}, "'zebra' is outside"),
        ({"control": {"phrase": " "}}, "The value of phrase"),
        ({"control": {"phrase": "red " * 99}}, "writes at most"),
        ({"control": {"phrases": "red"}}, "'phrases' is not length, phrase, pos, tree, span"),
    ],
)
def test_a_phrase_that_cannot_fit_is_refused(diffusion_folder, options, complaint):
    with pytest.raises(pw.InputError, match=complaint):
        pw.load(diffusion_folder("diffusion-lm:tokenizer=words")).generate(
            **{"control": {"phrase": "red bird"}} | options
        )


def test_a_phrase_that_the_tokenizer_would_respell_is_refused(diffusion_folder):
    with pytest.raises(pw.InputError, match=r"'a\.m' as 'a\. m'"):
        pw.load(diffusion_folder("bert")).generate(control={"phrase": "a.m"})


def test_each_row_of_a_table_has_its_own_length_and_phrase(run_cli, diffusion_folder, tmp_path):
    (table := tmp_path / "in.csv").write_text("prompt,Control\nthe,length=2\nthe,length=4; phrase=red bird\n")
    first, second = run_cli("generate", "--model", diffusion_folder("d3pm"), "--input", table, "--json").rows
    assert (len(first["text"].split()), len(second["text"].split()), "red bird" in second["text"]) == (2, 4, True)
