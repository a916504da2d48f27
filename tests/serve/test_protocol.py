"""The official client against a real server, with the same models in this process as the reference."""

import base64
import io
import json

import openai
import pytest
import torch
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from PIL import Image
from tiny_models import stock_model

# The client marks its completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

PROMPT = "The old lighthouse"
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
SPECS = [
    "auto",
    "greedy:no_repeat_ngram=2",
    "beam:width=3",
    "diverse",
    "sample:top_p=0.9",
    "contrastive:k=4",
    "mbr:samples=3,utility=rouge-l",
]


def complete(server, model="plain", prompt=PROMPT, own=None, **fields):
    return server.client.completions.create(model=model, prompt=prompt, extra_body=own, **fields)


def gathered(chunks):
    """Each choice's chunks, by its index."""
    choices = {}
    for chunk in chunks:
        for choice in chunk.choices:
            choices.setdefault(choice.index, []).append(choice)
    return [choices[index] for index in range(len(choices))]


@pytest.mark.parametrize("model", ["plain", "org/t5"])
@pytest.mark.parametrize("spec", SPECS)
def test_a_spec_gives_what_python_gives_whole_and_streamed(server, local, model, spec):
    [expected] = local(model).generate(PROMPT, spec, max_new_tokens=40, seed=3)
    fields = {"max_tokens": 40, "seed": 3, "own": {"strategy": spec}}
    reply = complete(server, model, **fields)
    Completion.model_validate(reply.to_dict())
    [choice] = reply.choices
    assert (choice.text, choice.settings["strategy"]) == (expected.text, expected.settings["strategy"])
    assert choice.finish_reason == ("length" if expected.stop_reason == "length" else "stop")
    assert reply.usage.to_dict() == {
        "prompt_tokens": len(PROMPT),
        "completion_tokens": len(expected.tokens),
        "total_tokens": len(PROMPT) + len(expected.tokens),
    }
    *chunks, last = complete(server, model, stream=True, stream_options={"include_usage": True}, **fields)
    [pieces] = gathered(chunks)
    assert "".join(piece.text for piece in pieces) == expected.text
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [choice.finish_reason]
    assert (last.choices, last.usage) == ([], reply.usage)


@pytest.mark.parametrize(
    ("fields", "spec"),
    [
        ({}, "auto"),
        ({"temperature": 0, "top_p": 0.5}, "greedy"),
        ({"temperature": 1}, "sample"),
        ({"temperature": 0.7, "top_p": 0.9}, "sample:temperature=0.7,top_p=0.9"),
        ({"top_p": 0}, "greedy"),
        ({"temperature": 0, "frequency_penalty": 2}, "greedy:frequency_penalty=2"),
        ({"presence_penalty": 2}, "auto:presence_penalty=2"),
        ({"temperature": 1, "top_p": 1, "user": "a", "best_of": 1, "stop": None, "own": {"strategy": "beam"}}, "beam"),
        ({"temperature": 1.5, "own": {"strategy": "sample:top_k=5"}}, "sample:top_k=5,temperature=1.5"),
    ],
)
def test_openais_sampling_fields_choose_a_strategy_and_sixteen_tokens_are_usual(server, local, fields, spec):
    [expected] = local("plain").generate(PROMPT, spec, max_new_tokens=16, seed=1)
    assert complete(server, seed=1, **fields).choices[0].text == expected.text


@pytest.mark.parametrize("prompts", [["one", "another"], [[5, 6], [7]]])
@pytest.mark.parametrize(("spec", "n"), [("sample", 14), ("beam:width=4", 3)])
def test_choices_are_numbered_by_prompt_and_then_by_sample(server, local, prompts, spec, n):
    expected = [out.text for out in local("plain").generate(prompts, spec, samples=n, seed=2, max_new_tokens=100)]
    fields = {"prompt": prompts, "n": n, "seed": 2, "max_tokens": 100, "own": {"strategy": spec}}
    assert [(one.index, one.text) for one in complete(server, **fields).choices] == [*enumerate(expected)]
    streamed = gathered(complete(server, stream=True, **fields))
    assert ["".join(piece.text for piece in pieces) for pieces in streamed] == expected


def test_an_unseeded_request_reports_a_seed_that_repeats_it(server):
    first, second = (complete(server, temperature=1).choices[0] for _ in range(2))
    assert first.text != second.text
    assert complete(server, temperature=1, seed=first.settings["seed"]).choices[0].text == first.text
    assert len({complete(server, temperature=1, seed=-1).choices[0].text for _ in range(2)}) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_cuts_the_text_and_its_logprobs(server, stream):
    fields = {"temperature": 1, "seed": 5, "max_tokens": 120, "logprobs": 1, "own": {"min_tokens": 120}}
    whole = complete(server, **fields).choices[0].text
    stop = next(whole[at : at + 2] for at in range(60, 110) if whole[at : at + 2].isascii())
    reply = complete(server, stop=stop, stream=stream, **fields)
    [pieces] = gathered(reply if stream else [reply])
    text = "".join(piece.text for piece in pieces)
    assert (text, pieces[-1].finish_reason) == (whole.partition(stop)[0], "stop")
    assert "".join(token for piece in pieces for token in piece.logprobs.tokens) == text


def test_logprobs_are_those_of_the_plain_forward_pass(server, local):
    [out] = local("plain").generate(PROMPT, "sample:temperature=2", seed=0, max_new_tokens=30, min_new_tokens=30)
    prompt = local("plain").tokenizer(PROMPT)["input_ids"]
    with torch.no_grad():
        rows = stock_model("gpt2")(torch.tensor([prompt + out.tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    found = complete(server, temperature=2, seed=0, max_tokens=30, logprobs=3, own={"min_tokens": 30}).choices[0]
    listed = found.logprobs
    assert listed.token_logprobs == pytest.approx(rows[range(30), out.tokens].tolist(), abs=1e-3)
    for likeliest, row, token, logprob in zip(listed.top_logprobs, rows, listed.tokens, listed.token_logprobs):  # noqa: B905
        assert sorted(set(likeliest.values()), reverse=True)[:3] == pytest.approx(row.topk(3).values.tolist(), abs=1e-3)
        assert likeliest[token] == logprob
    whole = PROMPT + found.text
    assert "".join(listed.tokens) == found.text
    assert all(whole.startswith(token, at) for token, at in zip(listed.tokens, listed.text_offset, strict=True))


def test_the_usual_length_gives_way_to_the_window(server):
    assert complete(server, prompt="a" * 155, temperature=1, n=2, best_of=2, seed=0).usage.completion_tokens == 10


def test_echo_and_logit_bias(server, local):
    letter = local("plain").tokenizer("z")["input_ids"][0]
    reply = complete(server, echo=True, max_tokens=3, temperature=0, logit_bias={str(letter): 100})
    assert reply.choices[0].text == f"{PROMPT}zzz"


def test_chat_applies_the_template_whole_and_streamed(server, local):
    expected = local("chat").generate(MESSAGES, "sample", samples=2, seed=1, max_new_tokens=90)
    parts = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, MESSAGES[1] | {"name": "a"}]
    fields = {"model": "chat", "n": 2, "seed": 1, "temperature": 1, "logprobs": True, "top_logprobs": 2}
    reply = server.client.chat.completions.create(messages=parts, max_completion_tokens=90, **fields)
    ChatCompletion.model_validate(reply.to_dict())
    chunks = [*server.client.chat.completions.create(messages=MESSAGES, max_tokens=90, stream=True, **fields)]
    assert len({ChatCompletionChunk.model_validate(chunk.to_dict()).id for chunk in chunks}) == 1
    for out, choice, pieces in zip(expected, reply.choices, gathered(chunks), strict=True):
        assert choice.message.content == "".join(piece.delta.content for piece in pieces) == out.text
        assert choice.message.role == pieces[0].delta.role == "assistant"
        assert choice.logprobs.content == [entry for piece in pieces for entry in piece.logprobs.content]
        assert (
            bytes(byte for entry in choice.logprobs.content for byte in entry.bytes).decode(errors="replace")
            == out.text
        )
        assert {len(entry.bytes) for entry in choice.logprobs.content} <= {0, 1}
        assert {len(entry.top_logprobs) for entry in choice.logprobs.content} == {2}


def test_the_clients_own_stream_helper_assembles_a_reply(server, local):
    with server.client.chat.completions.stream(model="chat", messages=MESSAGES, temperature=0, max_tokens=99) as stream:
        reply = stream.until_done().current_completion_snapshot
    assert reply.choices[0].message.content == local("chat").generate(MESSAGES, "greedy", max_new_tokens=99)[0].text


def test_an_amateur_may_be_another_served_model(server, local, folders):
    [expected] = local("plain").generate(PROMPT, f"amateur:model={folders['long']}", max_new_tokens=16)
    assert complete(server, own={"strategy": "amateur:model=long"}).choices[0].text == expected.text


def test_a_diffusion_run_fills_gaps_to_a_length_and_shows_its_drafts(server, local):
    options = {"length": 6, "seed": 4}
    expected = local("diffusion").generate("The ___ dog.", samples=2, trace=True, **options)
    reply = complete(server, "diffusion", "The ___ dog.", n=2, own=options | {"explain": True})
    assert [(one.text, one.explanation["trace"]) for one in reply.choices] == [(e.text, e.trace) for e in expected]
    assert reply.usage.completion_tokens == sum(len(out.tokens) for out in expected)


def test_a_captioner_takes_a_picture_as_data(server, local):
    picture, file = Image.new("RGB", (9, 9), "red"), io.BytesIO()
    picture.save(file, "PNG")
    link = {"url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"}
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": link}]}]
    reply = server.client.chat.completions.create(model="captions", messages=messages, seed=1)
    assert reply.choices[0].message.content == local("captions").generate(image=picture, seed=1)[0].text


def test_a_style_run_answers_on_both_routes(server):
    assert complete(server, "style", "the soup was awful .", {"to": "sweet"}).choices[0].text == "the soup was lovely ."
    messages = [{"role": "user", "content": "the cook is kind ."}]
    [chunk] = server.client.chat.completions.create(
        model="style", messages=messages, stream=True, max_tokens=256, temperature=0, extra_body={"to": "sour"}
    )
    assert (chunk.choices[0].delta.content, chunk.choices[0].finish_reason) == ("the cook is rude .", "stop")


def test_models_are_listed_and_health_is_told(server, folders):
    assert [model.id for model in server.client.models.list()] == [*folders]
    assert server.client.models.retrieve("org/t5").kind == "generator"
    assert server.client.models.retrieve("style").styles == ["sour", "sweet"]
    with pytest.raises(openai.NotFoundError) as refused:
        server.client.models.retrieve("gpt-4o")
    assert (refused.value.code, refused.value.param) == ("model_not_found", "model")
    assert json.loads(server.ask("/health").text) == {"status": "ok"}


def test_metrics_count_the_tokens(server):
    before = [server.metric(name, model="plain") for name in ("prompt_tokens_total", "new_tokens_total")]
    usage = complete(server).usage
    after = [server.metric(name, model="plain") for name in ("prompt_tokens_total", "new_tokens_total")]
    assert after == [before[0] + usage.prompt_tokens, before[1] + usage.completion_tokens]
