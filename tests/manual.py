"""The manual's pages and command lines, and a folder in which those run on stand-ins."""

import csv
import re
import shlex
import shutil
from pathlib import Path

from diffusion_runs import rule_tagger, save_encoder, save_masked_lm, save_pictures
from runs import write_lines
from style_runs import pile
from tiny_models import build_model, build_tokenizer

from penwright.defaults import DEFAULT_MODEL, DEFAULT_TRAINED_MODEL

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

_GENERATORS = {
    "openai-community/gpt2": "gpt2",
    "distilbert/distilgpt2": "gpt2",
    "google-t5/t5-small": "t5",
    DEFAULT_MODEL: "chat",
    DEFAULT_TRAINED_MODEL: "chat",
}
_MASKED_LMS = ("distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2")
_PLACES = [
    (name, food, f"{name} is a {kind} near the river, and serves {food} food at a low price for all the family.")
    for name in ("The Mill", "The Eagle")
    for food in ("Japanese", "Thai")
    for kind in ("pub", "cafe")
]


def blocks(page, language):
    return [body for stated, body in FENCED.findall(PAGES[page]) if stated == language]


def commands(page):
    """The arguments of each line that runs penwright, directly or under a launcher."""
    lines = "".join(blocks(page, "")).replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:.* -m )?penwright (.*)", line.strip()) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def column(page, title):
    """The cells under this title in the page's tables, each with the first cell of its row."""
    for table in re.findall(r"(?:^\|.*\n)+", PAGES[page], re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in table.splitlines())
        if title in header:
            yield from ((row[0], row[header.index(title)]) for row in rows)


def save_models(folder):
    """A folder whose relative path is a model's name is opened in place of that model."""
    tokenizer = build_tokenizer().train_new_from_iterator([(ROOT / "LICENSE").read_text()], 600)
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "eos", "bos")}
    for name, kind in _GENERATORS.items():
        sizes = {"decoder_start_token_id": tokenizer.pad_token_id} if kind == "t5" else {"n_positions": 1024}
        model = build_model("t5" if kind == "t5" else "gpt2", vocab_size=len(tokenizer), **ids, **sizes)
        model.save_pretrained(folder / name)
        tokenizer.chat_template = build_tokenizer(chat=kind == "chat").chat_template
        tokenizer.save_pretrained(folder / name)
    for name in _MASKED_LMS:
        save_masked_lm(folder / name, words=re.findall(r"\w+", (ROOT / "LICENSE").read_text().lower()))
    save_encoder(folder / "facebook/dinov2-small")
    rule_tagger(folder / "en_core_web_sm", {"the": "DET", "mill": "PROPN", "is": "VERB", "low": "ADJ", ".": "PUNCT"})


def save_inputs(folder):
    """Every file that a command of the manual takes for granted."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    texts = [text for _, _, text in _PLACES]
    for name in ("stories.txt", "reviews.txt", "held-out.txt", "train.tgt", "dev.tgt"):
        write_lines(folder / name, texts)
    for name in ("train.src", "dev.src"):
        write_lines(folder / name, [f"{place} {food}" for place, food, _ in _PLACES])
    write_lines(folder / "bad.txt", pile("sour"))
    write_lines(folder / "good.txt", pile("sweet"))
    write_lines(folder / "prompts.jsonl", ['{"prompt": "The old lighthouse"}'])
    write_lines(folder / "recipe.toml", ['data = "stories.txt"', 'out = "shared-run"', "steps = 2"])
    write_lines(folder / "treebank.mrg", ["(S (NP (D the) (N cat)) (VP (V sees) (NP (D a) (N dog))))"] * 2)
    write_table(folder / "prompts.csv", [["prompt"], ["The old lighthouse"]])
    write_table(folder / "reviews.csv", [["text"], *zip(pile("sour")[:6])])
    write_table(folder / "e2e.csv", [["mr", "ref"], *([f"name[{a}], food[{b}]", text] for a, b, text in _PLACES)])
    for picture, caption in save_pictures(folder / "photos").items():
        write_lines((folder / "photos" / picture).with_suffix(".txt"), [caption])
    shutil.copytree(folder / "photos", folder / "more-photos")
    shutil.copy(folder / "photos" / picture, folder / "cat.jpg")


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def fill_in(sheet, copy):
    """As a rater would."""
    with sheet.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    write_table(copy, [header, *([*row[:-3], *[1 + number % 5] * 3] for number, row in enumerate(rows))])
