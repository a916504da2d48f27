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
        ({"control": {"phrases": "red"}}, "'phrases' is not phrase, pos, tree, span"),
    ],
)
def test_a_phrase_that_cannot_fit_is_refused(diffusion_folder, options, complaint):
    with pytest.raises(pw.InputError, match=complaint):
        pw.load(diffusion_folder("diffusion-lm:tokenizer=words")).generate(
            **{"control": {"phrase": "red bird"}} | options
        )
