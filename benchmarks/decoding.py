"""Decoding speed beside the fastest peer that has each strategy, in the same precision on the same threads."""

import dataclasses

import harness
from races import CONTRASTIVE, GREEDY, NUCLEUS, PEERS, Method, Track, Work, beam

CAUSAL = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M")
SAMPLE = Method(f"{NUCLEUS.spec},no_repeat_ngram=3,ngram_prompt=false", NUCLEUS.peer, NUCLEUS.options | GREEDY.options)
LLAMA = Method(GREEDY.spec, "llama", {"temperature": 0})
"""It cannot block n-grams, but a loop makes it no faster."""


def targets(model):
    yield 5, Work("contrastive, k 8", model, CONTRASTIVE)
    yield 4, Work("the same, 768-token prompt, 64 new", model, CONTRASTIVE, prompt_tokens=768, new_tokens=64)
    yield 3, Work("the same, 8 prompts, 64 new", model, CONTRASTIVE, prompts=8, new_tokens=64)
    yield 2, (wide := Work("beam 10", model, beam(10)))
    yield 2, (many := Work("nucleus 0.95, 32 prompts, 32 new", model, NUCLEUS, prompts=32, new_tokens=32))
    yield 1.5, (sample := Work("nucleus 0.95, no repeated trigram", model, SAMPLE))
    yield 1.5, (greedy := Work("greedy, no repeated trigram", model, GREEDY))
    for work in (wide, many, sample, greedy, dataclasses.replace(greedy, method=LLAMA)):
        yield 1, dataclasses.replace(work, label=f"int8: {work.label}", precision="int8")


def rows(options):
    translation = Work("beam 4, 64 sentences", "google-t5/t5-small", beam(4), prompts=64, translates=True)
    with Track(options) as track:
        for target, work in [*(pair for model in CAUSAL for pair in targets(model)), (1.2, translation)]:
            if options.only not in f"{work.label} {work.model}" or not (options.llama_server or work.method != LLAMA):
                continue
            ours, theirs = track.race(work)
            same = sum(a == b for a, b in zip(ours.tokens, theirs.tokens, strict=True))
            is_exact = work.precision == "float32" and not work.method.spec.startswith("sample")
            speeds = f"{ours.speed:.0f}", f"{theirs.speed:.1f}", f"**{ours.speed / theirs.speed:.1f}x**", f"{target:g}x"
            agreement = f"{same} of {work.prompts}" if is_exact else "-"
            yield work.label, work.model.split("/")[1], PEERS[work.method.peer], *speeds, agreement


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--only", default="", help="run the rows whose work or model contains this")
    options = parser.parse_args()
    print(f"Tokens per second on {harness.machine(options.threads)}; medians of {options.turns} turns.")
    header = ("Work", "Model", "Peer", "penwright", "Peer's speed", "Ratio", "Target", "Same tokens")
    harness.print_table(header, rows(options))
