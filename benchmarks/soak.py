"""Mixed load on the server, with clients that leave and requests that are wrong. Watches faults and memory."""

import collections
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import http_load
from prometheus_client.parser import text_string_to_metric_families

PLAIN, CHAT = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS = 16
WORDS = "the old lighthouse stood on a rock while 바다 and rain came over it every night".split()  # noqa: SIM905
SPECS = ("auto", "greedy", "sample:top_p=0.9", "beam:width=3", "contrastive:k=4", "mbr:samples=3", "diverse")
WRONG = (
    {"strategy": "contrastive:k=999"},
    {"strategy": "amateur:model=openai-community/gpt2-large"},
    {"max_tokens": 2000, "prompt": "word " * 9000},
    {"n": 3, "strategy": "greedy"},
    {"prompt": [10**9]},
    {"stop": 7},
    '{"prompt": ',
)


def draw(chance, cards):
    """A path and a body."""
    card, prompt = chance.choice(cards), " ".join(chance.choices(WORDS, k=int(2 ** chance.uniform(1, 7))))
    body = {"model": card["id"], "stream": chance.random() < 0.6, "explain": chance.random() < 0.2}
    if card["kind"] == "diffusion":
        return "/v1/completions", body | {"n": chance.randint(1, 3), "length": chance.randint(8, 20)}
    if card["kind"] == "style":
        return "/v1/completions", body | {"prompt": prompt, "to": chance.choice(card["styles"])}
    body |= {"strategy": (spec := chance.choice(SPECS)), "max_tokens": chance.randint(1, 64), "stop": ["\n\n"]}
    body |= {"n": chance.randint(1, 3)} if spec.startswith(("sample", "beam")) else {}
    if card["chat"]:
        return "/v1/chat/completions", body | {"messages": [{"role": "user", "content": prompt}], "logprobs": True}
    return "/v1/completions", body | {"prompt": prompt}


def client(server, cards, seed, end):
    chance, outcomes = random.Random(seed), collections.Counter()
    while time.monotonic() < end:
        luck = chance.random()
        path, body = ("/v1/completions", chance.choice(WRONG)) if luck < 0.2 else draw(chance, cards)
        with server.connected(path, body) as connection:
            if luck > 0.8:
                time.sleep(chance.random())
                outcomes["left"] += 1
                continue
            response = connection.getresponse()
            is_broken = response.status == 200 and b'{"error":' in response.read()
            outcomes["broken stream" if is_broken else response.status] += 1
    return outcomes


def figures(server):
    with server.request("/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    found = collections.Counter()
    for sample in (sample for family in families for sample in family.samples):
        found[sample.name.removeprefix("penwright_")] += sample.value
    return found


def minutes(server, count):
    for minute in range(1, count + 1):
        resident = []
        for _ in range(12):
            time.sleep(5)
            resident.append((now := figures(server))["process_resident_memory_bytes"] / 1e6)
        counts = (f"{now[name]:.0f}" for name in ("new_tokens_total", "abandoned_total", "faults_total"))
        yield minute, f"{min(resident):.0f} to {max(resident):.0f}", *counts


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--run", action="append", default=[], help="a diffusion or style run to serve as well")
    options = parser.parse_args()
    models = (f"--model={name}" for name in (PLAIN, CHAT, *options.run))
    with http_load.penwright(*models, threads=options.threads) as server, ThreadPoolExecutor(CLIENTS) as pool:
        with server.request("/v1/models") as response:
            cards = json.load(response)["data"]
        end = time.monotonic() + 60 * options.minutes
        clients = [pool.submit(client, server, cards, seed, end) for seed in range(CLIENTS)]
        harness.print_table(
            ("Minute", "Resident MB", "Tokens", "Abandoned", "Faults"), minutes(server, options.minutes)
        )
        print("\nOutcomes:", dict(sum((done.result() for done in clients), collections.Counter())))
        time.sleep(2)
        print(f"Still running: {figures(server)['running']:.0f}. The server's log:\n{server.log}")
