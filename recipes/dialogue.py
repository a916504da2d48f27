"""SimCTG on DailyDialog and on Chinese dialogues, and the models' replies to contexts that they have not seen."""

import math
from pathlib import Path

import folders
import tables
import torch
import transformers

import penwright as pw

STRATEGIES = ("greedy", "sample:top_p=0.95", "contrastive:k=5,alpha=0.6", "auto")
CONTEXTS, SHOWN = 100, 5


def small_chinese_model(corpus: Path, folder: Path) -> Path:
    """An untrained GPT-2 with BERT's tokenizer over the corpus's characters, as Chinese GPT-2 models have."""
    if not folder.exists():
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(corpus.read_text().split()))]
        transformers.BertTokenizer({piece: index for index, piece in enumerate(pieces)}).save_pretrained(folder)
        sizes = {"n_embd": 192, "n_layer": 3, "n_head": 3, "n_positions": 256, "vocab_size": len(pieces)}
        torch.manual_seed(0)
        config = transformers.GPT2Config(bos_token_id=2, eos_token_id=3, **sizes)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def study(run: pw.Trained, unseen: Path, separator: str) -> None:
    before, after = (math.exp(losses["mle"]) for losses in (run.untrained, run.valid))
    print(f"\n{run.folder.name}: {run.steps} steps, validation perplexity from {before:.1f} to {after:.1f}")
    lines = unseen.read_text().split("\n")
    dialogues = [line.strip().removesuffix(separator).split(separator) for line in lines[:: len(lines) // CONTEXTS]]
    contexts = [separator.join(turns[: min(3, len(turns) - 1)]) for turns in dialogues[:CONTEXTS]]
    model = pw.load(run)
    replies = {spec: model.generate(contexts, spec, max_new_tokens=64, seed=0) for spec in STRATEGIES}
    tables.header("Strategy", "Replies that end by themselves", "Length", "rep-2", "distinct-2")
    for spec, found in replies.items():
        scores = pw.evaluate([reply.text for reply in found], ["length", "rep-2", "distinct-2"]).values()
        ended = sum(reply.stop_reason == "end" for reply in found)
        tables.row([f"`{spec}`", f"{ended} of {len(found)}", *(tables.interval(score, ".2f") for score in scores)])
    tables.header("Context", *STRATEGIES[2:])
    for index, context in enumerate(contexts[:SHOWN]):
        tables.row([context.replace(separator, " / "), *(replies[spec][index].text for spec in STRATEGIES[2:])])


if __name__ == "__main__":
    parser = folders.parser(__doc__, "dailydialog/ and lccc/", minutes=3)
    parser.add_argument(
        "--chinese-model", help="such as uer/gpt2-chinese-cluecorpussmall; by default, an untrained one"
    )
    options = parser.parse_args()
    english, chinese = options.data / "dailydialog", options.data / "lccc"
    files = {"data": english / "train.sample.txt", "valid": english / "valid.txt", "separator": "__eou__"}
    run = pw.train(
        "simctg", model="openai-community/gpt2", out=options.out / "english", minutes=options.minutes, **files
    )
    study(run, english / "test.txt", "__eou__")
    start = {"model": options.chinese_model}
    if options.chinese_model is None:
        start = {"model": small_chinese_model(chinese / "train.txt", options.out / "untrained"), "learning_rate": 2e-3}
    files = {"data": chinese / "train.txt", "separator": "\t"}
    run = pw.train("simctg", out=options.out / "chinese", minutes=options.minutes, **start, **files)
    study(run, chinese / "valid.txt", "\t")
