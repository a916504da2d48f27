"""SimCTG's margin, and what shrinking adds: short runs of gpt2, judged on WikiText's validation file."""

import folders
import tables
import wikitext

import penwright as pw

SPECS = ("margin=0", "margin=0.5", "margin=0.75", "margin=1", "margin=0.5,shrink=false")
SHORT = {"steps": 50, "batch_size": 4, "valid_rows": 4, "validate_every": 50}

if __name__ == "__main__":
    parser = folders.parser(__doc__, "wikitext/")
    parser.add_argument("--prefixes", type=int, default=24)
    parser.add_argument("--specs", nargs="+", default=SPECS)
    options = parser.parse_args()
    prompts, _ = wikitext.prefixes(options.data, "valid", options.prefixes)
    lines = wikitext.lines(options.data, "valid", 48)
    tables.header("Options", "Perplexity", "Self-similarity", "Diversity of contrastive search")
    for spec in options.specs:
        run = wikitext.train(options.data, f"simctg:{spec}", options.out / spec, **SHORT)
        model = pw.load(run)
        written = folders.kept(
            options.out / f"{spec}.{options.prefixes}.jsonl",
            lambda model=model: model.generate(prompts, wikitext.CONTRASTIVE, max_new_tokens=wikitext.NEW_TOKENS),
        )
        [perplexity] = pw.evaluate(lines, pw.parse_metric("perplexity:bos=false", model=model)).values()
        [diversity] = pw.evaluate([one["text"] for one in written], "diversity").values()
        similarity = pw.inspect(run, lines, strategies=()).self_similarity[-1]
        tables.row(
            [f"`{spec}`", tables.interval(perplexity, ".1f"), f"{similarity:.2f}", tables.interval(diversity, ".2f")]
        )
