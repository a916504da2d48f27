"""What the server turns away."""

import json
import socket

import openai
import pydantic
import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from servers import Server

from penwright.serve.limits import RefusalError
from penwright.serve.protocol import ChatBody, CompletionBody

USER = [{"role": "user", "content": "Hello"}]


def picture(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("body", "status", "complaint"),
    [
        ({"model": "openai-community/gpt2"}, 404, "Unknown model"),
        ({"strategy": "amateur:model=distilbert/distilgpt2"}, 404, "Unknown model"),
        ({"strategy": "amateur: MODEL = ."}, 404, "Unknown model"),
        ({"strategy": "amateur:model=style"}, 400, "cannot consult"),
        ({"strategy": "amateur:model=org/t5"}, 400, "encoder-decoder"),
        ({"strategy": "mbr:utility=bertscore"}, 400, "utility is one of"),
        ({"strategy": "mbr:utility=chrf:model=."}, 400, "utility is one of"),
        ({"strategy": "contrastiv"}, 400, "Did you mean 'contrastive'"),
        ({"strategy": "contrastive:k=65"}, 400, "--max-width"),
        ({"strategy": "beam:width=65"}, 400, "--max-width"),
        ({"strategy": "mbr:samples=65"}, 400, "--max-width"),
        ({"model": "diffusion", "strategy": "denoise:steps=2049"}, 400, "--max-tokens"),
        ({"model": "diffusion", "strategy": "unmask:widths=65"}, 400, "--max-width"),
        ({"model": "diffusion", "strategy": "greedy"}, 400, "does not apply"),
        ({"model": "diffusion", "logprobs": 1}, 400, "logprobs does not apply"),
        ({"model": "diffusion", "control": {"food": {"scorer": "x"}}}, 400, "control"),
        ({"model": "style"}, 400, "sour, sweet"),
        ({"model": "style", "to": "sweet", "prompt": "a " * 2049}, 400, "--max-tokens"),
        ({"to": "sweet"}, 400, "not a style run"),
        ({"n": 65}, 400, "--max-samples"),
        ({"prompt": ["a"] * 33, "n": 2}, 400, "--max-samples"),
        ({"n": 2, "strategy": "greedy"}, 400, "one result per prompt"),
        ({"max_tokens": 2049}, 400, "--max-tokens"),
        ({"min_tokens": 2049}, 400, "--max-tokens"),
        ({"max_tokens": 200}, 400, "context window"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"prompt": "a" * 200_000}, 400, "--max-prompt-tokens"),
        ({"prompt": [1] * 8193}, 400, "--max-prompt-tokens"),
        ({"prompt": [999]}, 400, "outside the model's vocabulary"),
        ({"prompt": {"text": "a"}}, 400, "prompt"),
        ({"prompt": "\ud800"}, 400, "JSON"),
        ({"stop": ["a"] * 17}, 400, "stop"),
        ({"stop": ""}, 400, "stop"),
        ({"temperature": 3}, 400, "temperature"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"temperature": 0.5, "strategy": "beam"}, 400, "temperature does not apply"),
        ({"top_p": 0.5, "strategy": "sample:top_p=0.9"}, 400, "Keep one"),
        ({"logit_bias": {"999": 1}}, 400, "outside the vocabulary"),
        ({"temperature": 0, "strategy": "auto", "n": 2}, 400, "temperature does not apply"),
        ({"temperature": 0, "model": "diffusion"}, 400, "temperature does not apply"),
        ({"logit_bias": dict.fromkeys(range(5000), "x")}, 400, "4,096 keys"),
        ({"n": 64, "max_tokens": 100, "logprobs": 20}, 400, "candidate tokens"),
        ({"prompt": ["a"] * 5, "strategy": "mbr"}, 400, "--max-samples"),
        ({"echo": True, "model": "diffusion"}, 400, "echo"),
        ({"echo": True, "logprobs": 1}, 400, "echo"),
        ({"best_of": 3}, 400, "does not support best_of"),
        ({"max_token": 3}, 400, "Did you mean 'max_tokens'"),
        ({"messages": USER}, 400, "Use /v1/completions"),
        ({"model": "chat", "messages": []}, 400, "messages"),
        ({"model": "chat", "messages": [{"role": "tool", "content": "a"}]}, 400, "messages.0.role"),
        ({"model": "chat", "messages": USER, "tools": [{}]}, 400, "does not support tools"),
        ({"model": "chat", "messages": USER, "top_logprobs": 2}, 400, "when logprobs is true"),
        ({"model": "org/t5", "messages": USER * 2}, 400, "one user message"),
        ({"model": "chat", "messages": picture("data:image/png;base64,")}, 400, "does not read pictures"),
        ({"model": "captions", "messages": picture("red0.png")}, 400, "No link is fetched"),
        ({"model": "captions", "messages": picture("data:image/png;base64,AAAA")}, 400, "PNG"),
        (b"{", 400, "Invalid JSON"),
        (b"[]", 400, "The body"),
        (b"\xff", 400, "Invalid JSON"),
        (b"[" * 100_000, 400, "Invalid JSON"),
    ],
    ids=lambda value: f"{value!r:.50}",
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_request_gets_openais_error_body(server, body, status, complaint, stream):
    is_object = isinstance(body, dict)
    path = "/v1/chat/completions" if is_object and "messages" in body else "/v1/completions"
    response = server.ask(path, body | {"stream": stream} if is_object else body)
    error = json.loads(response.text)["error"]
    assert (response.status, [*error]) == (status, ["message", "type", "param", "code"])
    assert complaint in error["message"]


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_arrives(server):
    assert server.ask("/v1/completions", b"", {"Content-Length": str(1 << 40)}).status == 413
    assert server.ask("/v1/completions", iter([b" " * ((4 << 20) + 1)])).status == 413


def test_a_long_list_of_wrong_items_is_given_up_at_the_first():
    with pytest.raises(pydantic.ValidationError) as refused:
        CompletionBody(prompt=[[""] * 1000] * 9, stop=[1] * 1000, control={"a": [{}] * 1000})
    assert refused.value.error_count() < 20


def test_other_routes_and_methods_get_the_error_body_too(server):
    for path, status in (("/docs", 404), ("/openapi.json", 404), ("/v1/completions", 405)):
        response = server.ask(path)
        assert (response.status, [*json.loads(response.text)]) == (status, ["error"])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example", "Origin": "http://localhost.other.example"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_pages_of_other_sites_cannot_call(server, headers, status):
    response = server.ask("/v1/completions", {}, headers)
    assert response.status == status
    assert not [name for name, _ in response.getheaders() if name.lower().startswith("access-control")]


def test_a_key_guards_all_but_health_and_the_page_and_limits_can_be_set(folders):
    options = ("--allowed-host", "Pen.example", "--max-tokens", 5, "--max-prompt-tokens", 40)
    with Server("--model", f"chat={folders['chat']}", *options, key="sesame") as server:
        for header in ("", "Bearer ", "Bearer sesam", "Bearer sésame", "Basic sesame"):
            paths = ("/v1/models", "/metrics", "/health", "/")
            assert [server.ask(path, None, {"Authorization": header}).status for path in paths] == [401, 401, 200, 200]
        with pytest.raises(openai.AuthenticationError):
            server.client.with_options(api_key="wrong").chat.completions.create(model="chat", messages=USER)
        assert server.client.chat.completions.create(model="chat", messages=USER).usage.completion_tokens == 5
        assert server.ask("/v1/completions", {"prompt": "a" * 41}).status == 400
        assert server.ask("/v1/completions", {}, {"Host": "pen.example", "Origin": "https://pen.example"}).status == 200


def test_a_start_that_is_unsafe_or_impossible_is_refused_before_any_model_loads(run_cli, monkeypatch):
    monkeypatch.setenv("PENWRIGHT_API_KEY", "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, complaint in (
            (("--host", "0.0.0.0"), "needs a key"),
            (("--host", "::"), "needs a key"),
            (("--port", taken.getsockname()[1]), "Cannot listen"),
            (("--port", 70000), "65535"),
            (("--api-key", "two words"), "one word"),
            (("--max-queue", 0), "max_queue"),
            (("--model", "missing"), "a name of its own"),
        ):
            outcome = run_cli("serve", "--model", "missing", *arguments)
            assert (outcome.status, complaint in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(
    ("body", "protocol", "usual"),
    [(CompletionBody, completion_create_params, {}), (ChatBody, chat_create_params, {"messages": USER})],
)
def test_no_field_of_the_official_client_is_unknown(body, protocol, usual):
    def code(name):
        try:
            body.read(json.dumps(usual | {name: {}}).encode())
        except RefusalError as refusal:
            return refusal.code

    fields = protocol.CompletionCreateParamsBase.__annotations__
    assert [name for name in fields if code(name) == "unknown_parameter"] == []


def test_reasoning_and_calls_of_tools_pass_only_if_there_are_none():
    def read(calls=None, **fields):
        answer = {"role": "assistant", "content": "Hi", "tool_calls": calls, "refusal": None}
        return ChatBody.read(json.dumps({"messages": [*USER, answer, *USER], **fields}).encode())

    assert read([], reasoning_effort="none", verbosity="medium") == read()
    with pytest.raises(RefusalError, match="does not support reasoning_effort"):
        read(reasoning_effort="high")
    with pytest.raises(RefusalError, match="does not support tools"):
        read([{"id": "a", "type": "function"}])
