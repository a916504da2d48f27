"""One decoder on one model, answering timed requests. Usage: decoding_worker.py DECODER MODEL PRECISION"""

import sys
import tempfile
import time
from pathlib import Path

import harness


def penwright_decoder(name, precision):
    import penwright as pw

    model = pw.load(name, device="cpu", precision=precision)
    model.warm_up()

    def decode(prompts, method, size, least, most):
        spec = {"greedy": "greedy", "beam": f"beam:width={size}", "nucleus": "sample:top_p=0.95"}
        strategy = spec.get(method, f"contrastive:k={size},alpha=0.6")
        return [r.tokens for r in model.generate(prompts, strategy, min_new_tokens=least, max_new_tokens=most)]

    return decode


def transformers_decoder(name, precision):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, torch_dtype=getattr(torch, precision))

    def decode(prompts, method, size, least, most):
        assert method == "contrastive"
        ids = torch.tensor(prompts)
        options = {"top_k": size, "penalty_alpha": 0.6, "min_new_tokens": least, "max_new_tokens": most}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[:, ids.shape[1] :].tolist()

    return decode


def ctranslate2_decoder(name, precision):
    import os

    import ctranslate2
    import transformers

    class Converter(ctranslate2.converters.TransformersConverter):
        def load_model(self, model_class, model_name_or_path, **_):
            """The stock converter passes a keyword that transformers 4.55 does not know."""
            return model_class.from_pretrained(model_name_or_path)

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    translates = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    with tempfile.TemporaryDirectory() as folder:
        Converter(name).convert(folder, force=True)
        kind = ctranslate2.Translator if translates else ctranslate2.Generator
        model = kind(folder, compute_type=precision, intra_threads=int(os.environ["OMP_NUM_THREADS"]))

    def decode(prompts, method, size, least, most):
        pieces = [tokenizer.convert_ids_to_tokens(prompt) for prompt in prompts]
        options = {"sampling_topk": 0, "sampling_topp": 0.95} if method == "nucleus" else {"beam_size": size}
        if translates:
            results = model.translate_batch(pieces, max_decoding_length=most, return_end_token=True, **options)
            return [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        results = model.generate_batch(
            pieces, min_length=least, max_length=most, include_prompt_in_result=False, **options
        )
        return [result.sequences_ids[0] for result in results]

    return decode


def main(decoder, name, precision):
    decode = globals()[f"{decoder}_decoder"](name, precision)

    def answer(forget_peak=False, **request):
        """With no request this only shows that loading is over, so that it does not run beside a timing."""
        if forget_peak:
            Path("/proc/self/clear_refs").write_text("5")
        start = time.perf_counter()
        tokens = decode(**request) if request else []
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "tokens": tokens, "held": harness.memory("VmRSS"), "peak": harness.memory("VmHWM")}

    harness.serve(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
