"""The compiled kernels against torch, and the cache that holds them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from tiny_models import build_model, build_tokenizer
from torch.nn import functional

import penwright as pw
from penwright.engine.compiled import kernel_cache, tables
from penwright.engine.compiled.tables import SCALE_GROUP, Storage
from penwright.engine.compiled.trace import ROWS, Tracer
from penwright.engine.compiled.weights import Weights
from penwright.engine.frontier import UnsupportedError


def run_compiled(function, rows, threads=2, int8=False):
    weights, example = Weights(int8=int8), torch.zeros(ROWS, rows.shape[1])
    program, _ = Tracer(weights).record(function, example)
    frames = np.full((len(rows), program.frame), np.nan, np.float32)
    frames[:, program.inputs[0]] = rows
    kernel_cache.load().run(*program.tables, np.zeros((2, 0), tables.SPAN), frames, np.zeros((threads, 1), np.float32))
    return torch.from_numpy(frames[:, program.output])


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    "function",
    [
        torch.tanh,
        torch.sigmoid,
        torch.relu,
        torch.cos,
        torch.sin,
        functional.silu,
        functional.gelu,
        lambda x: functional.gelu(x, approximate="tanh"),
        lambda x: functional.layer_norm(x, [70], normal(70), normal(70) + 1),
        lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6),
        lambda x: torch.cat([-x[:, 35:], x[:, :35]], dim=1),
        lambda x: torch.stack([-x[:, 1::2], x[:, ::2]], dim=-1).flatten(1),
        lambda x: (x.view(-1, 2, 5, 7).transpose(1, 3) * normal(5, 1)).flatten(1),
        lambda x: x.view(-1, 7, 10).sum(-1) / 3,
    ],
)
def test_arithmetic_equals_torch_from_tiny_to_huge_inputs(function):
    rows = normal(7, 70) * torch.logspace(-4, 3, 7)[:, None]
    torch.testing.assert_close(run_compiled(function, rows), function(rows), rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize(
    "function", [lambda x: x - x[:1], lambda x: x.sum(0), lambda x: x * torch.arange(3.0)[:, None], torch.floor]
)
def test_what_is_not_row_by_row_arithmetic_is_refused(function):
    with pytest.raises(UnsupportedError):
        run_compiled(function, normal(5, 8))


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(1, 5), (33, 64), (100, 77)])
def test_products_equal_torch_and_do_not_depend_on_rows_or_threads(stored, shape):
    weight, bias, rows = normal(*shape).to(stored).float(), normal(shape[0]), normal(210, shape[1])

    def linear(x):
        return functional.linear(x, weight, bias)

    whole = run_compiled(linear, rows)
    torch.testing.assert_close(whole, linear(rows), rtol=1e-5, atol=2e-5)
    for count in range(1, 15):
        assert torch.equal(run_compiled(linear, rows[:count], threads=1 + count % 5), whole[:count])


def test_weights_are_narrowed_only_when_no_bit_is_lost():
    narrow = normal(600, 600).bfloat16().float()
    nearly = narrow.clone()
    nearly[-1, -1] = 1 + 2**-20
    stored = [Weights(int8=False).matrix(matrix).storage for matrix in (narrow, normal(9, 9).half().float(), nearly)]
    assert stored == [Storage.BFLOAT16, Storage.FLOAT16, Storage.FLOAT32]


def test_int8_rounds_each_weight_to_half_a_step_of_its_group():
    weight = normal(3 * SCALE_GROUP, 50) * torch.logspace(-2, 2, 3 * SCALE_GROUP)[:, None]
    restored = run_compiled(lambda x: x @ weight, torch.eye(len(weight)), int8=True)
    steps = weight.view(3, SCALE_GROUP, 50).abs().amax(1).repeat_interleave(SCALE_GROUP, dim=0) / 127
    assert ((restored - weight).abs() <= steps * 0.501).all()
    assert not torch.equal(restored, weight)


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
def test_int8_is_close_and_is_named_in_the_settings(tiny, family):
    rough = pw.load(build_model(family), build_tokenizer(), precision="int8")
    found, exact = (
        model.generate("abc", "greedy", max_new_tokens=1, logprobs=True)[0] for model in (rough, tiny(family))
    )
    assert found.settings["precision"] == "int8"
    assert 0 < abs(found.logprobs[0] - exact.logprobs[0]) < 0.1


def test_a_first_run_does_not_wait_and_a_damaged_cache_is_rebuilt(tiny, tiny_folder, tmp_path):
    script = f"""
import json, penwright
model = penwright.load({tiny_folder("gpt2")!r}, device="cpu")
first = model.generate("abc", "contrastive", max_new_tokens=9)[0]
model.warm_up()
second = model.generate("abc", "contrastive", max_new_tokens=9)[0]
print(json.dumps([[result.settings["backend"], result.tokens] for result in (first, second)]))
"""

    def run():
        environment = os.environ | {"PENWRIGHT_CACHE": str(tmp_path)}
        return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))

    tokens = tiny("gpt2").generate("abc", "contrastive", max_new_tokens=9)[0].tokens
    assert run() == [["eager", tokens], ["compiled", tokens]]
    [code] = tmp_path.glob("kernels-*/*/*.nbc")
    content = bytearray(code.read_bytes())
    content[1000:9000] = bytes(8000)
    code.write_bytes(content)
    assert run() == [["eager", tokens], ["compiled", tokens]]
    assert run() == [["compiled", tokens], ["compiled", tokens]]


def test_kernels_are_still_built_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    script = "from penwright.engine.compiled import kernel_cache as cache; print(len(cache.load().run.signatures))"
    environment = os.environ | {"PENWRIGHT_CACHE": str(tmp_path / "file" / "cache")}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"
