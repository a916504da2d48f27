"""Tiny diffusion runs, and the pretrained models that some of them start from."""

import string

import torch
import transformers
from PIL import Image

import penwright as pw

TEXTS = [
    "The cat sees the dog.",
    "A well-known bird (blue) likes the cat, and it's green!",
    "the dog likes a red bird near the river bank",
    "Red, green and blue.",
    "고양이가 개를 본다.",
    "猫は犬を見ます。",
]
COLOURS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220)}


def train_diffusion(objective, out, **options):
    usual = {"device": "cpu", "precision": "float32", "data": TEXTS, "steps": 2}
    return pw.train(objective, out=out, **usual | ({} if "model" in options else {"width": 64, "layers": 1}) | options)


def save_masked_lm(folder, family="bert", words=()):
    usual = "the cat sees dog a well known bird blue likes and it s green red near river bank 猫 犬 . , ! - ' ( ) $"
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *usual.split(), *words, "##s", "##ing"]
    names = list(dict.fromkeys([*names, *string.ascii_lowercase]))
    transformers.BertTokenizer(vocab={name: index for index, name in enumerate(names)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64}
    sizes |= {"hidden_dim": 16} if family == "distilbert" else {"intermediate_size": 16}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(names) + 3, pad_token_id=0, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return folder


def save_encoder(folder, family="vit", seed=0):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    sizes = {"hidden_sizes": [16], "depths": [1], "embedding_size": 8} if family == "resnet" else sizes
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": {"height": 16, "width": 16}, "image_std": [1, 1, 1]}')
    return str(folder)


def save_pictures(folder):
    """Gives each file's name and caption. The captions differ in length."""
    folder.mkdir()
    captions = {}
    for words, (name, colour) in enumerate(COLOURS.items()):
        for shade in range(4):
            Image.new("RGB", (12, 20), tuple(part + 8 * shade for part in colour)).save(folder / f"{name}{shade}.png")
            captions[f"{name}{shade}.png"] = f"a {'very ' * words}{name} square"
    return captions


def rule_tagger(folder, tags):
    """A spaCy pipeline that looks words up, and takes the rest for nouns."""
    import spacy

    nlp = spacy.blank("en")
    ruler = nlp.add_pipe("attribute_ruler")
    ruler.add([[{}]], {"POS": "NOUN"})
    for word, tag in tags.items():
        ruler.add([[{"LOWER": word}]], {"POS": tag})
    nlp.to_disk(folder)
    return folder
