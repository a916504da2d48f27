"""One contestant of cont.py. Usage: cont_worker.py penwright|transformers PRECISION JOB"""

import itertools
import json
import math
import sys

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from updates import Turns

OWN, CANDIDATES = 12, 16


def overlap(text, reference):
    known = set(itertools.pairwise(reference))
    precision = sum(pair in known for pair in itertools.pairwise(text)) / max(1, len(text) - 1)
    return precision * min(1, math.exp(1 - len(reference) / max(1, len(text))))


def stock_loss(model, projection, sources, references):
    """The decoder reads each candidate with a copy of its source's states. The head runs on the references alone."""

    def pooled(states, mask):
        return torch.nn.functional.normalize((projection(states).relu().float() * mask[..., None]).sum(1), dim=1)

    options = {"num_beams": OWN, "num_beam_groups": OWN, "num_return_sequences": OWN, "diversity_penalty": 2.0}
    room = (max(map(len, references)) + 1) * 3 // 2 + 4
    written = model.eval().generate(**sources, no_repeat_ngram_size=4, max_new_tokens=room, **options).tolist()
    # What autocast narrowed without gradients, it would hand on to the pass that needs them.
    torch.clear_autocast_cache()
    ranked = []
    for row, reference in enumerate(references):
        own = [tuple(token for token in text if token > 1) for text in written[row * OWN : (row + 1) * OWN]]
        others = sorted(dict.fromkeys([reference, *own, *references]), key=lambda text: -overlap(text, reference))
        ranked.append(others[:CANDIDATES])
    owners = torch.tensor([row for row, texts in enumerate(ranked) for _ in texts])
    inputs = pad_sequence([torch.tensor([0, *text]) for texts in ranked for text in texts], batch_first=True)
    mask = (inputs != 0).index_fill(1, torch.tensor(0), True)
    encoded = model.train().encoder(**sources)[0]
    crossing = {"encoder_hidden_states": encoded[owners], "encoder_attention_mask": sources["attention_mask"][owners]}
    states = model.decoder(inputs, attention_mask=mask, use_cache=False, **crossing)[0]

    labels = pad_sequence([torch.tensor([*text, 1]) for text in references], batch_first=True, padding_value=-100)
    firsts = torch.searchsorted(owners, torch.arange(len(references)))
    logits = model.lm_head(states[firsts, : labels.shape[1]] * model.model_dim**-0.5)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    cosines = (pooled(encoded, sources["attention_mask"])[owners] * pooled(states, mask)).sum(1)
    scores = torch.tensor([overlap(text, texts[0]) for texts in ranked for text in texts])
    for gap in range(1, CANDIDATES):
        kept = (owners[gap:] == owners[:-gap]) & (scores[:-gap] - scores[gap:] > 0.01)
        loss = loss + (cosines[gap:] - cosines[:-gap] + 0.01 * gap).relu()[kept].sum() / kept.sum().clamp(min=1)
    return loss


def stock(turns, name, pairs, batches, precision):
    model, tokenizer = (
        kind.from_pretrained(name) for kind in (transformers.AutoModelForSeq2SeqLM, transformers.AutoTokenizer)
    )
    projection = torch.nn.Linear(model.model_dim, model.model_dim)
    weights = [*model.parameters(), *projection.parameters()]
    optimiser = torch.optim.AdamW(weights, 2e-5, fused=True)
    for rows in batches:
        sources = tokenizer([pairs[row][0] for row in rows], padding=True, return_tensors="pt")
        references = [tuple(tokenizer(pairs[row][1])["input_ids"][:-1]) for row in rows]
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            loss = stock_loss(model, projection, sources, references)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        optimiser.zero_grad()
        turns.report(0)


if __name__ == "__main__":
    contestant, precision, (name, pairs, batches) = *sys.argv[1:3], json.loads(sys.argv[3])
    if contestant == "transformers":
        stock(Turns(), name, pairs, batches, precision)
    else:
        data = [{"source": source, "target": target} for source, target in pairs]
        options = {"batch_size": len(batches[0]), "learning_rate": 2e-5, "precision": precision, "device": "cpu"}
        Turns().train("cont:mle_share=0", len(batches), model=name, data=data, **options)
