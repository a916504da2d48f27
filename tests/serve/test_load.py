"""Requests beside each other."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from servers import Server, until

from penwright.serve.catalogue import Catalogue
from penwright.serve.lanes import SharedSteps, WholeTexts
from penwright.serve.limits import Limits
from penwright.serve.orders import order_of
from penwright.serve.protocol import CompletionBody

# The client marks its completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

SLOW = {"model": "long", "prompt": "a", "strategy": "contrastive:k=64", "max_tokens": 2000, "min_tokens": 2000}
SLOW_DIFFUSION = {"model": "diffusion", "strategy": "denoise:steps=2000", "n": 64}
SLOW_STYLE = {
    "model": "style",
    "strategy": "restyle:width=64",
    "to": "sweet",
    "prompt": ["the tea was awful . " * 400] * 8,
}


def text_of(server, body):
    reply = json.loads(server.ask("/v1/completions", body).text)
    return reply["choices"][0]["text"] if "choices" in reply else reply["error"]["message"]


def test_seeded_answers_are_the_same_among_others_that_fail_or_leave(server):
    specs = ("sample", "beam", "contrastive:sample_first=2", "mbr:samples=4", "auto")
    good = [
        {"model": "plain", "prompt": "word " * seed, "strategy": specs[seed % 5], "seed": seed, "max_tokens": 30 + seed}
        for seed in range(15)
    ]
    good += [{"model": "diffusion", "seed": seed, "length": 3 + seed % 3} for seed in range(8)]
    # With no token allowed twice, the vocabulary runs out in the middle of the text.
    dead_end = {"model": "long", "strategy": "greedy:no_repeat_ngram=1", "max_tokens": 400, "min_tokens": 400}
    good += [{"model": "long", "strategy": "sample", "seed": 1, "max_tokens": 900, "min_tokens": 900}]
    alone = [text_of(server, body) for body in good]
    leaving = [server.send("/v1/completions", body | {"seed": 99}) for body in good[::3]]
    with ThreadPoolExecutor(32) as pool:
        together = pool.map(
            lambda body: text_of(server, body), [*good, dead_end, {"model": "diffusion", "length": 999}]
        )
        for connection in leaving:
            connection.close()
        *answers, stuck, too_long = together
    assert answers == alone
    assert "No token with a finite score" in stuck
    assert "999" in too_long


def test_a_failure_in_the_middle_of_a_stream_reaches_the_client(server):
    own = {"strategy": "greedy:no_repeat_ngram=1", "min_tokens": 400}
    stream = server.client.completions.create(model="long", prompt="a", max_tokens=400, stream=True, extra_body=own)
    with pytest.raises(openai.APIError, match="No token with a finite score"):
        list(stream)


@pytest.mark.parametrize(
    "body",
    [SLOW | {"prompt": ["a"] * 9}, SLOW | {"stream": True}, SLOW_DIFFUSION, SLOW_STYLE],
    ids=["whole", "stream", "diffusion", "style"],
)
def test_a_quick_request_passes_a_slow_one_whose_client_then_leaves(server, body):
    model = {"model": body["model"]}
    until(lambda: server.metric("running") == 0)
    steps, abandoned = (server.metric(name, **model) for name in ("steps_total", "abandoned_total"))
    slow = server.send("/v1/completions", body)
    until(lambda: server.metric("running", **model) >= 1)
    assert server.ask("/v1/completions", model | {"to": body.get("to")}).status == 200
    assert server.metric("running", **model) >= 1
    slow.close()
    until(lambda: server.metric("running", **model) == 0)
    assert server.metric("abandoned_total", **model) == abandoned + 1
    assert server.metric("steps_total", **model) - steps < 2000


def lane_orders(model, *bodies):
    return [order_of(CompletionBody(**body), Catalogue([model]), Limits()) for body in bodies]


def drained(lane):
    """What each order came to, and in how many steps."""
    outcomes, steps = {}, 0
    while lane.running or lane.waiting:
        outcomes |= dict(lane.step())
        steps += 1
    return outcomes, steps


def test_searches_share_steps_and_a_latecomer_joins_between_them(local):
    lane = SharedSteps(local("plain"), local, Limits())
    bodies = [{"strategy": spec, "max_tokens": 20, "min_tokens": 20} for spec in ("greedy", "sample", "beam")]
    first, *others = lane_orders(local("plain"), *bodies)
    lane.admit(first)
    for _ in range(5):
        lane.step()
    for order in others:
        lane.admit(order)
    outcomes, steps = drained(lane)
    assert ([*outcomes][0], len(outcomes), steps) == (first, 3, 20)  # noqa: RUF015


def test_diffusion_orders_share_a_batch_and_one_that_fails_takes_no_other_with_it(local, monkeypatch):
    model = local("diffusion")
    lane, bodies = WholeTexts(model), [{"strategy": "denoise:steps=50", "seed": seed} for seed in range(6)]
    for order in lane_orders(model, *bodies):
        lane.admit(order)
    outcomes, steps = drained(lane)
    texts = [piece.text for piece in outcomes.values()]
    assert 50 <= steps < 2 * 50
    assert texts == [model.generate(strategy="denoise:steps=50", seed=seed)[0].text for seed in range(6)]

    jobs, failure = model._jobs, MemoryError()

    def failing(plan, *rest):
        if plan.seed == 2:
            raise failure
        return jobs(plan, *rest)

    monkeypatch.setattr(model, "_jobs", failing)
    for order in (orders := lane_orders(model, *bodies)):
        lane.admit(order)
    outcomes, _ = drained(lane)
    assert [getattr(outcomes[order], "text", outcomes[order]) for order in orders] == [*texts[:2], failure, *texts[3:]]


def test_an_order_that_is_cancelled_while_it_waits_is_dropped_at_the_next_step(local):
    lane = WholeTexts(local("diffusion"))
    for order in (
        orders := lane_orders(local("diffusion"), *({"strategy": f"denoise:steps={9 + n}"} for n in range(9)))
    ):
        lane.admit(order)
    lane.step()
    assert (lane.running, lane.waiting) == (4, 5)
    for order in orders[3:]:
        order.is_cancelled = True
    lane.step()
    assert (lane.running, lane.waiting) == (3, 0)


def test_requests_that_outlast_the_drain_are_told_so(folders):
    with Server("--model", f"long={folders['long']}", "--drain-seconds", 0) as server:
        body = SLOW | {"prompt": ["a"] * 64}
        whole, stream = server.send("/v1/completions", body), server.send("/v1/completions", body | {"stream": True})
        stream = stream.getresponse()
        until(lambda: server.metric("waiting") > 100)
        server.process.send_signal(signal.SIGTERM)
        assert whole.getresponse().status == 503
        assert "shutting down" in stream.read().decode().split("\n\n")[-2]
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log


def test_a_full_queue_refuses_and_sigterm_drains(folders):
    with Server("--model", f"long={folders['long']}", "--max-queue", 2) as server:
        body = SLOW | {"strategy": "contrastive:k=4", "stream": True}
        replies = [server.send("/v1/completions", body).getresponse() for _ in range(2)]
        refused = server.ask("/v1/completions", body)
        assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
        assert server.metric("running") == 2
        server.process.send_signal(signal.SIGTERM)
        for reply in replies:
            *_, last, done = reply.read().decode().removesuffix("\n\n").split("\n\n")
            assert (json.loads(last[5:])["choices"][0]["finish_reason"], done) == ("length", "data: [DONE]")
        assert server.process.wait(60) == 0
        assert len(server.log.splitlines()) == 1
