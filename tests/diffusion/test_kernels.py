import numpy as np
import pytest
import scipy.stats
import torch
from dense_diffusion import (
    KERNELS,
    Enumerated,
    absorbing_steps,
    between,
    divergence,
    kernel_and_steps,
    reverse,
    untrained,
)
from diffusion_runs import train_diffusion
from torch.utils._python_dispatch import TorchDispatchMode

import penwright as pw
from penwright.diffusion import kernels
from penwright.diffusion.batch import Batch, categorical
from penwright.diffusion.d3pm import Substituting
from penwright.objectives.denoising.fitting import information_clock

SIZE, TIMESTEPS = 7, 10
SPANS = [(0, 1), (0, 6), (1, 2), (3, 4), (2, 9), (9, 10)]


def cases():
    """Every pair of tokens at every span."""
    rows = [(clean, noised, s, t) for s, t in SPANS for clean in range(SIZE) for noised in range(SIZE)]
    return rows, torch.tensor(rows).T


@pytest.mark.parametrize("name", KERNELS)
def test_products_and_columns_equal_the_dense_matrices(name):
    kernel, steps = kernel_and_steps(name, SIZE, TIMESTEPS)
    rows, (tokens, _, s, t) = cases()
    vectors = torch.rand(len(rows), SIZE, dtype=torch.float64).softmax(1)
    matrices = [between(steps, *row[2:]) for row in rows]
    expected = [vector.numpy() @ matrix for vector, matrix in zip(vectors, matrices, strict=True)]
    np.testing.assert_allclose(kernel.spread(vectors, s, t), expected, atol=1e-12)
    columns = [matrix[:, row[0]] for matrix, row in zip(matrices, rows, strict=True)]
    np.testing.assert_allclose(kernel.column(tokens, s, t), columns, atol=1e-12)


@pytest.mark.parametrize("name", KERNELS)
def test_losses_equal_the_divergence_of_dense_posteriors(name):
    kernel, steps = kernel_and_steps(name, SIZE, TIMESTEPS)
    rows, columns = cases()
    logits = 2 * torch.randn(len(rows), SIZE, generator=torch.Generator().manual_seed(0))
    found = torch.stack(kernel.losses(logits, *columns), 1)
    for (clean, noised, s, t), guess, both in zip(rows, logits.double().softmax(1).numpy(), found, strict=True):
        if between(steps, 0, t)[clean, noised] > 1e-9:
            posteriors = ([reverse(steps, one, noised, to, t) for one in (np.eye(SIZE)[clean], guess)] for to in (s, 0))
            assert both.tolist() == pytest.approx([divergence(*pair) for pair in posteriors], abs=1e-5)


def test_the_uniform_kernels_own_gradient_equals_autograds():
    kernel, (rows, columns) = kernels.Uniform(SIZE, TIMESTEPS), cases()
    logits, weights = torch.randn(len(rows), SIZE, requires_grad=True), torch.rand(2, len(rows))
    found, expected = (
        torch.autograd.grad((torch.stack(kind.losses(kernel, logits, *columns)) * weights).sum(), logits)
        for kind in (kernels.Uniform, kernels.Kernel)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", KERNELS)
def test_corruption_follows_a_row_of_the_matrix(name):
    (kernel, steps), count = kernel_and_steps(name, SIZE, TIMESTEPS), 20_000
    batch = Batch([count], [np.random.default_rng(0)], torch.device("cpu"))
    drawn = kernel.corrupt(torch.full([count], 2), torch.full([count], 4), batch)
    assert scipy.stats.chisquare(drawn.bincount(minlength=SIZE), count * between(steps, 0, 4)[2]).pvalue > 0.001


def test_a_draw_reaches_a_far_tail_and_never_an_impossible_token():
    weights = torch.tensor([[0, 1, 1e-12, 0]] * 2)
    assert categorical(weights, torch.tensor([0, 1 - 2**-53], dtype=torch.float64)).tolist() == [2, 1]


@pytest.mark.parametrize("name", ["graph", "clusters"])
def test_the_embedding_schedule_loses_information_at_an_even_pace(name):
    kernel, _ = kernel_and_steps(name, SIZE, TIMESTEPS)
    frequencies = np.random.default_rng(0).dirichlet(np.ones(SIZE))
    kernel.clock.copy_(information_clock(kernel, torch.from_numpy(frequencies)))
    for t in range(1, TIMESTEPS + 1):
        rows = kernel.row(torch.arange(SIZE), torch.zeros(SIZE, dtype=int), torch.full([SIZE], t)).numpy()
        information = frequencies @ [divergence(row, frequencies @ rows) for row in rows]
        assert information / scipy.stats.entropy(frequencies) == pytest.approx(1 - t / TIMESTEPS, abs=0.002)


@pytest.mark.parametrize("size", [4, 16, 28, 100, 101])
@pytest.mark.parametrize("timesteps", [2, 50, 1000])
def test_the_gaussian_kernel_ends_in_noise_at_any_size(size, timesteps):
    process = Substituting(size, "gaussian", timesteps)
    assert process.prior(np.arange(size)).max() < 0.005
    assert isinstance(process.kernel, kernels.Gaussian) or (size, timesteps) != (28, 1000)


def enumerated(name):
    if name == "absorbing":
        return (diffusion := untrained("absorbing", {"timesteps": 4})), Enumerated(diffusion, absorbing_steps(3, 4))
    diffusion = untrained("substituting", {"kernel": "uniform", "timesteps": 4})
    diffusion.process.kernel, steps = kernel_and_steps(name, 3, 4)
    return diffusion, Enumerated(diffusion, steps)


@pytest.mark.parametrize("name", ["absorbing", *KERNELS])
def test_the_bound_is_the_enumerated_one_and_lies_above_the_likelihood(name):
    diffusion, exact = enumerated(name)
    assert exact.likelihoods().sum() == pytest.approx(1)
    assert all(np.array([*map(exact.bound, exact.texts)]) >= -np.log(exact.likelihoods()))
    found = diffusion.bounds([np.array([0, 2])] * 100, np.random.default_rng(0).spawn(100), draws=20)
    assert found.mean() == pytest.approx(exact.bound((0, 2)), abs=4 * scipy.stats.sem(found))
    assert scipy.stats.sem(found) < 0.03 * found.mean()


@pytest.mark.parametrize("name", ["absorbing", *KERNELS])
def test_samples_follow_the_enumerated_likelihood(name):
    diffusion, exact = enumerated(name)
    texts = [
        tuple(out.tokens)
        for out in pw.DiffusionModel("", diffusion).generate(None, "denoise:steps=4", samples=1500, seed=0)
    ]
    assert scipy.stats.chisquare([*map(texts.count, exact.texts)], 1500 * exact.likelihoods()).pvalue > 0.001


def test_continuous_time_is_the_mean_over_orders_which_first_hitting_samples():
    diffusion = untrained("absorbing", {})

    @torch.no_grad()
    def guesses(*state):
        return diffusion.denoiser.head(
            diffusion.denoiser(torch.tensor(state), diffusion.batch([state], [None]))
        ).softmax(1)

    orders = np.array(
        [
            [guesses(3, 3)[0, a] * guesses(a, 3)[1, b], guesses(3, 3)[1, b] * guesses(3, b)[0, a]]
            for a in range(3)
            for b in range(3)
        ],
        float,
    )
    found = diffusion.bounds([np.array([1, 2])] * 100, np.random.default_rng(0).spawn(100), draws=20)
    assert found.mean() == pytest.approx(-np.log(orders[5]).mean(), abs=4 * scipy.stats.sem(found))
    drawn = [
        3 * out.tokens[0] + out.tokens[1]
        for out in pw.DiffusionModel("", diffusion).generate(None, "unmask", samples=1500, seed=0)
    ]
    assert (
        scipy.stats.chisquare(np.bincount(drawn, minlength=9), 1500 * orders.mean(1) / orders.mean(1).sum()).pvalue
        > 0.001
    )


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.elements = max(self.elements, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("kernel", ["absorbing", "uniform", "gaussian", "embedding"])
def test_fifty_thousand_tokens_need_no_square_matrix_and_end_in_noise(kernel, tmp_path):
    data = [" ".join(f"w{word}" for word in range(first, first + 4)) for first in range(0, 50_000, 4)]
    options = {"data": data, "tokenizer": "words", "vocabulary": 60_000, "batch_size": 2, "hold_out": 0, "steps": 1}
    with Largest() as largest:
        train_diffusion("d3pm", tmp_path / "run", kernel=kernel, **options)
        model = pw.load(tmp_path / "run", device="cpu")
        [out] = model.generate(None, "denoise:steps=2", length=3)
    assert model.diffusion.vocabulary.size == 50_001
    assert largest.elements <= 256 * 50_002
    assert len(out.text.split()) == 3
    assert model.diffusion.process.prior(np.array([1, 25_000, 50_000])).max() < 1e-3


def test_nothing_derived_stays_behind_when_a_kernel_moves():
    kernel, _ = kernel_and_steps("graph", SIZE, TIMESTEPS)
    for device in ("cpu", "meta"):
        assert kernel.to(device)._derived[1].device.type == device
