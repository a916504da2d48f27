"""A toy world with three styles, which differ in one word of each sentence."""

import itertools

import penwright as pw

WORDS = {"sour": ("awful", "rude"), "sweet": ("lovely", "kind"), "dry": ("adequate", "neutral")}
THINGS, PEOPLE = ("food", "soup", "bread", "tea", "room", "view"), ("staff", "waiter", "owner", "cook")
ENDS = (" .", " today .", " , as ever .", " at _num_ .")


def pile(style):
    things = (f"the {thing} was {WORDS[style][0]}{end}" for thing, end in itertools.product(THINGS, ENDS))
    return [*things, *(f"the {person} is {WORDS[style][1]}{end}" for person, end in itertools.product(PEOPLE, ENDS))]


def train_style(out, styles=("sour", "sweet"), **options):
    usual = {"style": {name: pile(name) for name in styles}, "device": "cpu", "precision": "float32", "steps": 6}
    usual |= {"batch_size": 24, "hold_out": 0} | ({} if "model" in options else {"width": 64, "layers": 1})
    return pw.train("style", out=out, **usual | options)
