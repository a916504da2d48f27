"""One decoder on one model, answering timed requests. Usage: decoding_worker.py DECODER MODEL PRECISION"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness


def penwright_decoder(name, precision):
    import penwright as pw

    model = pw.load(name, device="cpu", precision=precision)
    model.warm_up()

    def decode(prompts, least, most, strategy):
        return [r.tokens for r in model.generate(prompts, strategy, min_new_tokens=least, max_new_tokens=most)]

    return decode


def transformers_decoder(name, precision):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, torch_dtype=getattr(torch, precision))

    def decode(prompts, least, most, **options):
        ids = torch.tensor(prompts)
        options |= {"min_new_tokens": least, "max_new_tokens": most}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[:, ids.shape[1] :].tolist()

    return decode


def hook_decoder(name, precision):
    import penwright.hf

    return functools.partial(transformers_decoder(name, precision), custom_generate=penwright.hf.generate)


def ctranslate2_decoder(name, precision):
    # It would import these for its converters alone, and be charged for their memory.
    sys.modules |= dict.fromkeys(["torch", "transformers"])
    import ctranslate2

    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, harness.HERE / "to_ctranslate2.py", name, folder], check=True)
        [vocabulary] = Path(folder).glob("*vocabulary.json")
        names, translates = json.loads(vocabulary.read_text()), vocabulary.name.startswith("shared")
        kind = ctranslate2.Translator if translates else ctranslate2.Generator
        model = kind(folder, compute_type=precision, intra_threads=int(os.environ["OMP_NUM_THREADS"]))
    ids = {piece: token for token, piece in enumerate(names)}

    def decode(prompts, least, most, **options):
        pieces = [[names[token] for token in prompt] for prompt in prompts]
        if translates:
            lengths = {"min_decoding_length": least, "max_decoding_length": most}
            results = model.translate_batch(pieces, return_end_token=True, **lengths, **options)
            return [[ids[piece] for piece in result.hypotheses[0]] for result in results]
        results = model.generate_batch(
            pieces, min_length=least, max_length=most, include_prompt_in_result=False, **options
        )
        return [result.sequences_ids[0] for result in results]

    return decode


def main(decoder, name, precision):
    decode = globals()[f"{decoder}_decoder"](name, precision)

    def answer(**request):
        """With no request this only shows that loading is over, so that it does not run beside a timing."""
        # Loading peaks higher than decoding does, and would hide any difference.
        Path("/proc/self/clear_refs").write_text("5")
        start = time.perf_counter()
        tokens = decode(**request) if request else []
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "tokens": tokens, "held": harness.memory("VmRSS"), "peak": harness.memory("VmHWM")}

    harness.serve(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
