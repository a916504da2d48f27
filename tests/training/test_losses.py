"""The plain loss functions against check values and loops that follow the papers' formulas."""

import itertools
import math

import pytest
import torch
from naive_losses import naive_contrastive, naive_mle, naive_sequence, naive_unlikelihood

import penwright as pw

LENGTHS = [9, 4, 1, 7]


def batch(seed, padding=0):
    """A vocabulary of 4 makes repeats common."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(len(LENGTHS), max(LENGTHS), 4, generator=generator, dtype=torch.float64) * 2
    labels = torch.randint(3, values.shape[:2], generator=generator)
    labels[torch.arange(max(LENGTHS)) >= torch.tensor(LENGTHS)[:, None]] = -100
    values = torch.nn.functional.pad(values, (0, 0, 0, padding), value=7.0)
    return values.requires_grad_(), torch.nn.functional.pad(labels, (0, padding), value=-100)


def rows(values, labels):
    return [(row[:length], ids[:length].tolist()) for row, ids, length in zip(values, labels, LENGTHS, strict=True)]


LOSSES = {
    "mle": (pw.mle_loss, naive_mle),
    "unlikelihood": (pw.unlikelihood_loss, naive_unlikelihood),
    "sequence": (lambda *given: pw.sequence_unlikelihood_loss(*given, n=2), lambda given: naive_sequence(given, 2)),
    "simctg": (
        lambda hidden, labels: pw.simctg_loss(hidden, labels != -100, 0.7),
        lambda given: naive_contrastive([hidden for hidden, _ in given], 0.7),
    ),
}


@pytest.mark.parametrize(("name", "seed", "padding"), list(itertools.product(LOSSES, range(3), (0, 5))))
def test_a_loss_and_its_gradient_equal_the_formula_whatever_the_padding(name, seed, padding):
    ours, naive = LOSSES[name]
    values, labels = batch(seed, padding)
    found, expected = ours(values, labels), naive(rows(values, labels))
    assert expected > 0
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, values)[0] for loss in (found, expected)))


def test_simctg_check_value():
    hidden = torch.tensor([[[1.0, 0], [1, 0], [0, 1]]])
    assert pw.simctg_loss(hidden, torch.ones(1, 3), 0.5).item() == pytest.approx(1 / 6)
    assert pw.simctg_loss(hidden, torch.ones(1, 3), 0).item() == 0


def test_simctg_ignores_what_padding_holds_and_works_in_float32():
    hidden = torch.tensor([[[1.0, 0], [1, 0], [0, 1], [math.nan, math.inf]]], dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu"):
        loss = pw.simctg_loss(hidden, torch.tensor([[1, 1, 1, 0]]))
    assert loss.item() == pytest.approx(1 / 6, abs=1e-7)
    assert torch.autograd.grad(loss, hidden)[0].isfinite().all()


@pytest.mark.parametrize("name", LOSSES)
def test_nothing_to_score_gives_zero(name):
    values, labels = batch(0)
    loss = LOSSES[name][0](values, torch.full_like(labels, -100))
    assert loss.item() == 0
    assert not torch.autograd.grad(loss, values)[0].any()


def test_unlikelihood_counts_an_earlier_token_once_and_never_the_label_or_another_row():
    uniform = torch.zeros(2, 4, 4)
    labels = torch.tensor([[1, 1, 2, 1], [3, -100, -100, -100]])
    assert pw.unlikelihood_loss(uniform, labels).item() == pytest.approx(-2 * math.log(3 / 4) / 5)


def test_the_last_ngram_of_a_text_is_examined_too():
    labels = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3]])
    assert pw.sequence_unlikelihood_loss(torch.zeros(1, 8, 4), labels).item() == pytest.approx(-math.log(3 / 4) / 2)


@pytest.mark.parametrize("loss", [pw.unlikelihood_loss, pw.sequence_unlikelihood_loss])
def test_a_certain_repeat_gives_a_finite_loss_and_gradient(loss):
    logits = torch.tensor([200.0, 0]).repeat(1, 8, 1).requires_grad_()
    found = loss(logits, torch.tensor([[0, 0, 0, 0, 0, 0, 0, 1]]))
    assert 0 < found < math.inf
    assert torch.autograd.grad(found, logits)[0].isfinite().all()


def test_parts_that_share_a_total_add_up_to_the_whole():
    values, labels = batch(0)
    parts = [pw.mle_loss(values[part], labels[part], total=sum(LENGTHS)) for part in (slice(1), slice(1, None))]
    torch.testing.assert_close(sum(parts), pw.mle_loss(values, labels))
