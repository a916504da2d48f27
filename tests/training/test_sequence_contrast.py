"""CoNT and its baselines against the stock model, run on one text at a time with the formulas written out."""

import itertools
import math

import numpy as np
import pytest
import sacrebleu
import torch
import transformers
from naive_losses import naive_mle, naive_n_pairs, naive_overlap
from teaching import assert_same_gradients, pretrained, run_step, stock_pass, take_gradients
from tiny_models import END, START, build_tokenizer

import penwright as pw
from penwright.engine.checkpoint import Checkpoint
from penwright.engine.teaching import Corrupter
from penwright.objectives.candidates import rank
from penwright.objectives.oracles import make_oracle, overlap
from penwright.training.corpus import Corpus, Example, write_corpus


def examples_for(loaded):
    """The last two share a source."""
    random, start = np.random.default_rng(0), loaded.traits.start_token
    sources = [random.integers(3, 200, length) for length in (9, 2, 5, 4)]
    return [
        Example(np.array([start, *random.integers(3, 7, length), END]), 1, sources[min(index, 3)])
        for index, length in enumerate((6, 9, 1, 7, 4))
    ]


def pooled(objective, states):
    return torch.relu(states @ objective.projection.weight.T + objective.projection.bias).mean(0)


def source_vector(objective, example):
    return pooled(objective, objective.teacher.model.get_encoder()(torch.tensor(example.source)[None])[0][0])


def text_states(objective, example, content=None):
    tokens = example.tokens if content is None else np.array([example.tokens[0], *content, END])
    return stock_pass(objective.teacher.model, example._replace(tokens=tokens))[0]


def cosine(a, b):
    return a @ b / a.norm() / b.norm()


def cross_entropy(cosines):
    return -(torch.stack(cosines) / 0.1).log_softmax(0)[0]


def in_batch(objective, examples, positives, negatives=None, references=None):
    references = references or [text_states(objective, example) for example in examples]
    terms = []
    for row, example in enumerate(examples):
        others = [states for states, one in zip(references, examples, strict=True) if one.source is not example.source]
        texts = [positives[row], *others, *([negatives[row]] if negatives else [])]
        terms.append(cross_entropy([cosine(source_vector(objective, example), pooled(objective, t)) for t in texts]))
    return torch.stack(terms).mean()


def check(objective, examples, contrastive, tolerance=1e-4, **options):
    parts, gradients = run_step(objective, examples, **options)
    model = objective.eval().teacher.model
    expected = contrastive()
    (expected + naive_mle([(stock_pass(model, one)[1], one.labels.tolist()) for one in examples])).backward()
    assert parts["contrastive"] == pytest.approx(expected.item(), rel=tolerance)
    assert expected > 0
    assert gradients["projection.weight"].any()
    assert_same_gradients(gradients, take_gradients(objective))


@pytest.mark.parametrize("family", ["t5", "bart", "m2m100"])
@pytest.mark.parametrize("options", [{}, {"own": 0}, {"loss": "infonce"}], ids=str)
def test_cont(family, options):
    objective = pw.CoNT(candidates=4, tie=0.05, **options).build(pretrained(family))
    examples = examples_for(objective.pretrained)
    examples[0] = examples[0]._replace(alternatives=[examples[1].labels])
    stock = pw.load(objective.teacher.model, build_tokenizer(), backend="copying")

    def contrastive():
        rows = []
        for index, example in enumerate(examples):
            spec = "diverse:width=3,groups=3,penalty=2,no_repeat_ngram=4"
            own = stock.generate([example.source.tolist()], spec, samples=3, max_new_tokens=19)
            texts = [example.labels, *([] if "own" in options else [one.tokens for one in own])]
            texts += [other.labels for other in examples[index + 1 :] + examples[:index]]
            reference, *pool = dict.fromkeys(tuple(int(token) for token in text if token > START) for text in texts)
            wanted = [reference, *(tuple(labels[:-1]) for labels in example.alternatives)]
            ranked = [reference, *sorted(pool, key=lambda text: -naive_overlap(text, wanted))[:3]]
            vectors = [pooled(objective, text_states(objective, example, text)) for text in ranked]
            cosines = [cosine(source_vector(objective, example), vector) for vector in vectors]
            rows.append((cosines, [naive_overlap(text, wanted) for text in ranked]))
        if "loss" not in options:
            return naive_n_pairs(rows, 0.01, 0.05)
        kept = [
            [c for rank, (c, score) in enumerate(zip(*row, strict=True)) if not rank or score < 0.95] for row in rows
        ]
        return torch.stack([cross_entropy(row) for row in kept]).mean()

    check(objective, examples, contrastive, pass_tokens=90)


@pytest.mark.parametrize("family", ["t5", "bart", "m2m100"])
def test_naive_cl(family):
    objective = pw.NaiveCL().build(pretrained(family))
    examples = examples_for(objective.pretrained)
    check(objective, examples, lambda: in_batch(objective, examples, [text_states(objective, one) for one in examples]))
    assert run_step(objective, examples[:1])[0]["contrastive"] == 0


def test_dropout_cl_reads_the_reference_twice_under_different_masks():
    objective = pw.DropoutCL().build(pretrained("bart", dropout=0.3))
    examples = examples_for(objective.pretrained)
    for is_training in (True, False):
        _, texts = objective.vectors(
            objective.train(is_training).read_with(examples, objective.more_positives(examples))
        )
        assert torch.allclose(texts[::2], texts[1::2], atol=1e-5) != is_training
    with pytest.raises(pw.OptionError, match="needs dropout"):
        pw.DropoutCL().build(pretrained("bart", dropout=0))


@pytest.fixture(scope="module")
def masked_lm(tmp_path_factory):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "##x", "."]
    folder = tmp_path_factory.mktemp("bert")
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return str(folder)


def test_ssmba_averages_the_terms_of_its_two_positives(masked_lm, monkeypatch):
    monkeypatch.setattr(Corrupter, "neighbours", lambda _, texts: [f"{text}zz" for text in texts])
    objective = pw.SSMBA(masked_lm=masked_lm).build(pretrained("t5"))
    examples, added = examples_for(objective.pretrained), build_tokenizer()("zz")["input_ids"]

    def contrastive():
        plain = [text_states(objective, one) for one in examples]
        rebuilt = [text_states(objective, one, [*one.labels[:-1], *added]) for one in examples]
        return (in_batch(objective, examples, plain) + in_batch(objective, examples, rebuilt)) / 2

    check(objective, examples, contrastive)


def test_ssmba_corrupts_the_stated_shares(masked_lm):
    torch.manual_seed(0)
    tokens = torch.tensor([[2, *[5] * 10, 3, 0]] * 4000)
    corrupted, changed = Corrupter(Checkpoint(masked_lm), torch.device("cpu"), 0.25)._corrupt(tokens)
    assert changed.float().mean(0).tolist() == pytest.approx([0, *[0.225] * 10, 0, 0], abs=0.025)
    assert changed.sum(1).max() == 3
    assert (corrupted[changed] == 4).float().mean() == pytest.approx(8 / 9, abs=0.02)
    assert torch.equal(corrupted[~changed], tokens[~changed])


def test_a_real_masked_lm_changes_some_words_and_nothing_else():
    torch.manual_seed(0)
    text = "Anna's dog, Rex, runs across the wide green field to fetch a ball."
    found = Corrupter(Checkpoint("distilbert/distilbert-base-uncased"), torch.device("cpu"), 0.25).neighbours(
        [text] * 12
    )
    assert text not in found
    assert min(len(set(one.split()) & set(text.split())) for one in found) >= 7
    assert sum("Anna's" in one for one in found) >= 3
    assert not any("#" in one or "[" in one or "  " in one for one in found)


@pytest.mark.parametrize(("family", "scale"), [("t5", 40**0.5), ("flan-t5", 1), ("bart", 1)])
def test_claps_and_its_inner_gradients_leave_the_weights_alone(family, scale):
    objective = pw.CLAPS(negative_step=0.2, positive_step=0.3).build(pretrained(family))
    examples, model = examples_for(objective.pretrained), objective.teacher.model

    def head(states):
        return model.lm_head(states / scale) + getattr(model, "final_logits_bias", 0)

    def moved(texts, loss, step):
        texts = [states.detach().requires_grad_() for states in texts]
        slopes = zip(texts, torch.autograd.grad(loss(texts), texts), strict=True)
        return [(states + scale * step * slope / slope.norm(dim=1, keepdim=True)).detach() for states, slope in slopes]

    def contrastive():
        plain = [text_states(objective, one) for one in examples]
        wanted = head(torch.cat(plain)).detach().softmax(1)
        labels = [one.labels.tolist() for one in examples]
        negatives = moved(plain, lambda texts: naive_mle(list(zip(map(head, texts), labels, strict=True))), 0.2)
        far = moved(plain, lambda texts: in_batch(objective, examples, texts, references=texts), 0.3)
        positives = moved(
            far, lambda texts: (wanted * (wanted.log() - head(torch.cat(texts)).log_softmax(1))).sum(), -0.3
        )
        return (
            in_batch(objective, examples, plain, negatives) + in_batch(objective, examples, positives, negatives)
        ) / 2

    check(objective, examples, contrastive, tolerance=1e-3)


def test_n_pairs_check_values():
    cosines, scores = torch.tensor([[0.5, 0.6, 0.4]]), torch.tensor([[1, 0.6, 0.2]])
    assert pw.n_pairs_loss(cosines, scores).item() == pytest.approx(0.055)
    assert pw.n_pairs_loss(cosines, scores, totals=torch.ones(3)).item() == pytest.approx(0.11)
    assert pw.n_pairs_loss(cosines, torch.tensor([[1, 0.995, 0.2]])).item() == 0
    assert pw.n_pairs_loss(torch.tensor([[0.5, 0.6, 9]]), torch.tensor([[1, 0, math.nan]])).item() == pytest.approx(
        0.11
    )


def test_the_overlap_oracle_compares_ids_exactly_and_counts_lengths_rightly():
    [scores] = overlap([[(4, 8, 9), (34, 68, 9), (4, 8), (4, 8, 9, 7), (), (4,)]], [[(4, 8, 9)]])
    assert scores.tolist() == pytest.approx([1, 0, math.exp(1 - 3 / 2), 2 / 3, 0, 0])
    random = np.random.default_rng(0)
    candidates, references = (
        [[tuple(random.integers(0, 4, random.integers(least, 7)).tolist()) for _ in range(count)] for _ in range(40)]
        for least, count in ((0, 6), (1, 2))
    )
    for found, texts, wanted in zip(overlap(candidates, references), candidates, references, strict=True):
        assert found.tolist() == pytest.approx([naive_overlap(text, wanted) for text in texts])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("bleu", lambda text, wanted: sacrebleu.sentence_bleu(text, wanted).score / 100),
        ("chrf", lambda text, wanted: sacrebleu.sentence_chrf(text, wanted).score / 100),
        ("rouge-l", lambda text, wanted: pw.evaluate([text], "rouge-l", references=[wanted])["rouge-l"].value),
        (lambda text, wanted: len(text) - len(wanted[0]), lambda text, wanted: len(text) - len(wanted[0])),
    ],
)
def test_any_metric_or_function_is_an_oracle(given, expected):
    texts = ["the cat sat on the mat", "a cat sat on the mat today", "dogs bark at the moon", "the cat sat", ""]
    found = make_oracle(given, lambda tokens: texts[tokens[0]])([[(1,), (3,), (4,)], [(0,)]], [[(0,), (2,)], [(1,)]])
    wanted = [expected(texts[index], [texts[0], texts[2]]) for index in (1, 3, 4)] + [expected(texts[0], [texts[1]])]
    assert np.concatenate(found).tolist() == pytest.approx(wanted)


def test_the_reference_comes_first_and_no_text_twice():
    def by_length(candidates, _):
        return [np.array([len(text) for text in group], float) for group in candidates]

    [ranking] = rank([[(5,), (1, 2), (7, 7, 7), (5,), (7, 7, 7), ()]], [[(1, 2)]], by_length, 3)
    assert (ranking.others, ranking.scores.tolist()) == ([(7, 7, 7), (5,)], [math.inf, 3, 1])


@pytest.mark.parametrize("name", ["google-t5/t5-small", "facebook/bart-base"])
def test_only_content_tells_a_sample_from_a_reference(name):
    """However a sample opened and ended, the decoder reads what it would read of the same text as a reference."""
    objective = pw.CoNT().build(pretrained("bart"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    start, end = transformers.AutoConfig.from_pretrained(name).decoder_start_token_id, tokenizer.eos_token_id
    traits = type(objective.pretrained.traits)(len(tokenizer), 99, 99, (end,), start, None, None, None)
    frame = type(objective.frame)(tokenizer, traits)
    reference, bare = tokenizer(text_target="A {dog}.")["input_ids"], tokenizer("A {dog}.", add_special_tokens=False)
    for sample in (reference, bare["input_ids"], [*bare["input_ids"], end, tokenizer.pad_token_id]):
        assert frame.decoder_input(frame.content(sample)) == (start, *reference[:-1])


def test_an_example_knows_the_other_references_of_its_source(tmp_path):
    pairs = list(itertools.product(range(3), range(50)))
    write_corpus((Example(np.array([0, target]), 1, np.array([source])) for target, source in pairs), tmp_path / "data")
    for part in Corpus(tmp_path / "data").split(0.2):
        for example in map(part.with_alternatives().__getitem__, range(len(part))):
            assert sorted(labels[0] for labels in (example.labels, *example.alternatives)) == [0, 1, 2]
